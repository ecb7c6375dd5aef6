"""The array encoding of a rule set, and the edits that keep it valid.

Each row is a node, in preorder. A rule has `LITERAL_COUNT` literals and fires if `MIN_MATCHES` of
them are true; it is followed by the subtree for the rows where it fires, then by its alternative. A
leaf has a `LITERAL_COUNT` of zero and an `OUTCOME`. A literal is twice the index of a condition,
plus one if it is negated.
"""

import numpy as np
from numpy.typing import NDArray

from formulant.jit.bit_blocks import BLOCK_WORDS, load, store
from formulant.jit.compiler import routine

Genome = NDArray[np.int32]

LITERAL_COUNT = 0
MIN_MATCHES = OUTCOME = 1
STEP_SIZE = 2  # the maximum shift of a threshold index in one mutation
LITERALS = 3
MAX_LITERALS = 7
NODE_WIDTH = 2 * BLOCK_WORDS  # A node is copied as one block.
INITIAL_STEP_SIZE = 4


@routine
def find_subtree_end(genome: Genome, node: int) -> int:
    open_subtrees = 1
    while open_subtrees:
        open_subtrees += 1 if genome[node, LITERAL_COUNT] else -1
        node += 1
    return node


@routine
def copy_nodes(source: Genome, start: int, stop: int, target: Genome, offset: int) -> int:
    """Copy `source[start:stop]` to `target[offset:]`, and return the end index in `target`."""
    for node in range(stop - start):
        store(target, (offset + node) * BLOCK_WORDS, load(source, (start + node) * BLOCK_WORDS))
    return offset + stop - start


@routine
def copy_genome(source: Genome, target: Genome) -> None:
    copy_nodes(source, 0, find_subtree_end(source, 0), target, 0)


@routine
def insert_rule(parent: Genome, node: int, outcome: int, child: Genome) -> None:
    """Insert a rule without literals before `node`, which becomes its alternative."""
    copy_nodes(parent, node, find_subtree_end(parent, 0), child, node + 2)
    child[node, LITERAL_COUNT] = child[node, MIN_MATCHES] = child[node + 1, LITERAL_COUNT] = 0
    child[node, STEP_SIZE] = INITIAL_STEP_SIZE
    child[node + 1, OUTCOME] = outcome


@routine
def delete_rule(parent: Genome, node: int, keep_fired: bool, child: Genome) -> None:
    """Replace a rule by one of its two subtrees."""
    middle = find_subtree_end(parent, node + 1)
    end = find_subtree_end(parent, middle)
    offset = copy_nodes(parent, node + 1, middle, child, node) if keep_fired else node
    copy_nodes(parent, end if keep_fired else middle, find_subtree_end(parent, 0), child, offset)


@routine
def flip_rule(parent: Genome, node: int, child: Genome) -> None:
    """Negate a rule and exchange its subtrees. It predicts the same, but allows other swaps."""
    middle = find_subtree_end(parent, node + 1)
    offset = copy_nodes(parent, middle, find_subtree_end(parent, middle), child, node + 1)
    copy_nodes(parent, node + 1, middle, child, offset)
    child[node, MIN_MATCHES] = parent[node, LITERAL_COUNT] - parent[node, MIN_MATCHES] + 1
    for slot in range(parent[node, LITERAL_COUNT]):
        child[node, LITERALS + slot] ^= 1


@routine
def swap_with_alternative(parent: Genome, node: int, child: Genome) -> bool:
    """Exchange a rule with its alternative. Returns False if the alternative is a leaf."""
    middle = find_subtree_end(parent, node + 1)
    if parent[middle, LITERAL_COUNT] == 0:
        return False
    offset = copy_nodes(parent, middle, find_subtree_end(parent, middle + 1), child, node)
    copy_nodes(parent, node, middle, child, offset)
    return True


@routine
def drop_literal(genome: Genome, node: int, slot: int, lower_min_matches: bool) -> None:
    count = genome[node, LITERAL_COUNT] - 1
    genome[node, LITERALS + slot] = genome[node, LITERALS + count]
    genome[node, LITERAL_COUNT] = count
    genome[node, MIN_MATCHES] = max(1, min(count, genome[node, MIN_MATCHES] - lower_min_matches))


@routine
def count_simplifications(genome: Genome, node: int) -> int:
    """Count the ways to delete the rule at `node` or one of its literals."""
    count = genome[node, LITERAL_COUNT]
    return int(2 * (count + 1 if count > 1 else count))


@routine
def apply_simplification(parent: Genome, node: int, variant: int, child: Genome) -> None:
    copy_genome(parent, child)
    if variant < 2:
        delete_rule(parent, node, variant == 1, child)
    else:
        drop_literal(child, node, variant // 2 - 1, variant % 2 == 1)
