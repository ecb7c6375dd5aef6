"""Simulated annealing of one lineage, and the archive of the best genome of each size."""

from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.jit.bit_blocks import BLOCK_WORDS, Bits, count_set_bits, load, reduce_sum
from formulant.jit.compiler import kernel, routine
from formulant.rules.evolved.kernels.genome import (
    Genome,
    apply_simplification,
    copy_genome,
    copy_nodes,
    count_simplifications,
    find_subtree_end,
)
from formulant.rules.evolved.kernels.mutation import MUTATION_COUNT, Workspace, mutate_genome
from formulant.rules.evolved.kernels.scoring import BitsetSample, NodeMasks, score_genome

_RATE_GAIN = 0.1
_RATE_DECAY = 0.01


class Archive(NamedTuple):
    """Entry s is the best genome with s conditions; its loss is infinite if there is none."""

    genomes: Genome
    losses: Floats


class Individual(NamedTuple):
    genome: Genome
    masks: NodeMasks


@routine
def evaluate_individual(
    sample: BitsetSample, individual: Individual, archive: Archive, penalty: float
) -> float:
    """Score `individual`, update `archive`, and return the loss plus `penalty` per condition."""
    loss, size = score_genome(sample, individual.genome, individual.masks)
    if size >= len(archive.losses):
        return np.inf
    if loss < archive.losses[size]:
        archive.losses[size] = loss
        copy_genome(individual.genome, archive.genomes[size])
    return loss + penalty * size


@routine
def draw_mutation(rates: Floats) -> int:
    total_rate = 0.0
    for kind in range(MUTATION_COUNT):
        total_rate += rates[kind]
    remaining = np.random.random() * total_rate
    for kind in range(MUTATION_COUNT - 1):
        remaining -= rates[kind]
        if remaining < 0:
            return kind
    return MUTATION_COUNT - 1


@kernel
def evolve_lineage(
    sample: BitsetSample,
    archive: Archive,
    rates: Floats,
    parent: Individual,
    child: Individual,
    workspace: Workspace,
    start: int,
    penalty: float,
    temperature: float,
    generations: int,
    seed: int,
) -> None:
    """Anneal from entry `start` of `archive`, cooling linearly from `temperature` to zero."""
    np.random.seed(seed)
    copy_genome(archive.genomes[start], parent.genome)
    objective = evaluate_individual(sample, parent, archive, penalty)
    for generation in range(generations):
        kind = draw_mutation(rates)
        copy_nodes(parent.genome, 0, parent.masks.subtree_ends[0], child.genome, 0)
        child_objective = np.inf
        if mutate_genome(sample, parent.genome, parent.masks, kind, child.genome, workspace):
            child_objective = evaluate_individual(sample, child, archive, penalty)
        # A success raises the rate of its mutation, and a failure decays the rate towards 1.
        improvement = objective - child_objective
        rates[kind] += _RATE_GAIN if improvement > 0 else _RATE_DECAY * (1 - rates[kind])
        current_temperature = temperature * (1 - generation / generations)
        if improvement >= 0 or np.random.random() < np.exp(improvement / current_temperature):
            parent, child, objective = child, parent, child_objective


@kernel
def prune_archive(sample: BitsetSample, archive: Archive, child: Individual) -> None:
    """Update `archive` with each non-dominated entry less one rule or literal.

    Afterwards, no non-dominated entry has a redundant part.
    """
    for size in range(len(archive.losses) - 1, 0, -1):
        parent = archive.genomes[size]
        is_dominated = False
        for smaller in range(size):
            is_dominated |= archive.losses[smaller] <= archive.losses[size]
        if is_dominated:
            continue
        for node in range(find_subtree_end(parent, 0)):
            for variant in range(count_simplifications(parent, node)):
                apply_simplification(parent, node, variant, child.genome)
                evaluate_individual(sample, child, archive, 0.0)


@routine
def has_new_error(parent: NodeMasks, child: NodeMasks, rows: Bits) -> bool:
    for offset in range(0, rows.size, BLOCK_WORDS):
        new_errors = load(parent.correct, offset) & ~load(child.correct, offset)
        if reduce_sum(count_set_bits(load(rows, offset) & new_errors)):
            return True
    return False


@kernel
def remove_redundant_parts(
    sample: BitsetSample, rows: Bits, parent: Individual, child: Individual
) -> int:
    """Delete each part of `parent` that corrects none of `rows`, and return the new size."""
    size = score_genome(sample, parent.genome, parent.masks)[1]
    node = variant = 0
    while node < parent.masks.subtree_ends[0]:
        if variant == count_simplifications(parent.genome, node):
            node, variant = node + 1, 0
            continue
        apply_simplification(parent.genome, node, variant, child.genome)
        score_genome(sample, child.genome, child.masks)
        variant += 1
        if not has_new_error(parent.masks, child.masks, rows):
            copy_genome(child.genome, parent.genome)
            size = score_genome(sample, parent.genome, parent.masks)[1]
            node = variant = 0
    return size
