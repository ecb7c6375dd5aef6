"""The tunable numbers of the additive learner."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AdditiveOptions:
    """Lengths are in nats. Variances are of the coefficients of standardized terms."""

    # The reference model
    max_columns: int = 200
    max_curved_columns: int = 30
    cosine_count: int = 5  # for each curved column
    pair_columns: int = 8  # the columns of which every pair has a product
    group_degrees: float = 2.0  # of freedom of the prior on each column's factor of variance
    kind_degrees: float = 0.5  # the same for each kind of term
    kind_variance: float = 0.1  # the mode of that prior, relative to the dispersion
    selection_rounds: int = 8
    selection_discount: float = 1.0  # off log(number of candidates), since they are correlated

    min_skewness: float = 1.0  # of a target or a column whose logarithm is tried
    log_link_tolerance: float = 1.1  # the ratio of held-out errors up to which it is preferred
    log_offset: float = 0.3  # relative to the mean of a skewed column

    # The candidate terms
    knot_count: int = 7
    min_support: int = 8  # rows on each side of a knot
    max_leverage: float = 0.25  # the fraction of a nonlinear term's variance from one row
    max_z_score: float = 4.5  # of a term on any row, under the log or the logit link
    max_parents: int = 16  # terms that interactions are formed with
    max_partners: int = 12  # columns that each parent is multiplied with

    # The projection. A node must save `node_length`, and `node_fraction` of a constant's loss.
    node_length: float = 0.015
    node_fraction: float = 0.00048  # for a quantity
    class_node_fraction: float = 0.00002
    family_costs: tuple[float, ...] = (0, 3, 14)  # in nodes: a line, a curve and a product
    projection_variance: float = 30.0  # relative to the dispersion of a constant
    size_ratio: float = 1.4  # between neighbors on the front

    # The comparison with the searched formula
    min_evidence: float = 3.0  # the logarithm of the Bayes factor against a constant
    search_optimism: float = 0.8  # for each node of a searched formula
    standard_error_count: float = 2.0  # added to the loss of a searched formula for a quantity
    extra_node_fraction: float = 0.4  # of the node length, for each node beyond the searched size
    min_gain: float = 5.0  # for a quantity
    class_min_gain: float = 2.0
    min_loss_fraction: float = 0.002  # of a constant's loss; a formula below it has no rival


OPTIONS = AdditiveOptions()
