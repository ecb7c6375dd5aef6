"""The records that the search kernels work on.

A formula is a *tree* in one normal form, stored in prefix order:

    GROUP     function(sum of TERMs) ^ value
    TERM      value * product of GROUPs and VARIABLEs
    VARIABLE  column ^ value

A GROUP may also call a user-defined operator. The `index` of each of its TERMs is then the position
of the argument that the term is added to.

Each node has exactly one constant, which is either free to be fitted or fixed. A tree starts
with a PARAMETER for each unknown constant of the problem, then has a root GROUP for each unknown
function. A *template* is a tree whose free nodes and SLOTs refer to those.

A *sample* is an array [block, column, lane] of rows: the target, the weight, then the inputs.
"""

from typing import Any

import numpy as np

from formulant.jit.lanes import LANES
from formulant.jit.simd import SIMD_WIDTH

# Records are duck-typed in Numba; these names say which dtype is meant.
type Node = Any
type Tree = Any
type Trees = Any
type Workspace = Any
type Columns = Any

TERM, VARIABLE, GROUP, PARAMETER, SLOT = range(5)

FUNCTIONS = (
    *("sum", "exp", "log", "log_abs", "sin", "cos", "tan", "tanh", "asin", "acos", "atan"),
    *("abs", "max", "min", "step", "logistic", "gauss", "erf"),  # max and min are against 0
)
SUM, EXP, LOG, LOG_ABS, SIN, COS, TAN, TANH, ASIN, ACOS, ATAN = range(11)
ABS, MAX, MIN, STEP, LOGISTIC, GAUSS, ERF = range(11, len(FUNCTIONS))
# The codes of user-defined operators. They are stored, so the gap is for further built-in ones.
FIRST_DEFINED, FUNCTION_CODES = 24, 40
MAX_ARITY = 4
MAX_INSTRUCTIONS = 512
# Codes that only limits on nesting use.
ROOT_CODE, POWER_CODE, DIVISION_CODE = range(FUNCTION_CODES, FUNCTION_CODES + 3)

# The opcodes of a user-defined operator's instructions.
CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, FIXED_POWER, POWER, FUNCTION = range(8)
FLOOR, FILL, SELECT = range(8, 11)

SQUARED, ABSOLUTE, ROBUST, LOG_LOSS, POISSON = range(5)

TARGET, WEIGHT, FIRST_INPUT = range(3)

# How the argument of a basis function is normalized: not at all, or by its median magnitude, its
# maximum magnitude, its mean distance from one of its values, or its range.
UNSCALED, MEDIAN, BOUNDED, CENTERED, RANGED = range(5)

# What a VARIABLE of a basis function stands for: the normalized argument, the argument itself, its
# scale or its center, or another column.
NORMALIZED_ARGUMENT, RAW_ARGUMENT, ARGUMENT_SCALE, ARGUMENT_CENTER, OTHER_COLUMN = range(5)

# Unlike 0, these constants survive normalization, so they can be fitted.
NEAR_ZERO, NEAR_ZERO_EXPONENT = 1e-30, 1e-9

MAX_NODES = 192
MAX_CONSTANTS = 48
DIMENSIONS = 8
COMPLEXITY_LEVELS = 256
ATTEMPT_BUCKETS = 1 << 16

NODE = np.dtype(
    [
        ("value", "f8"),
        ("subtree_hash", "u8"),  # excludes the constant of the node itself
        ("index", "i2"),  # the column, function, slot or argument position
        ("span", "i2"),  # nodes in this subtree
        ("source", "i2"),  # in a program: index in the tree, or -1; SLOT: column offset
        ("kind", "i1"),
        ("free", "?"),
    ],
    align=True,
)

TREE = np.dtype(
    [
        ("node_count", "i8"),
        ("loss", "f8"),
        ("deviance", "f8"),  # from the loss, with the penalty for a pole
        ("complexity", "f8"),
        ("priority", "f8"),  # of an offspring: the order in which to fit it
        ("structure_hash", "u8"),  # excludes fitted constants
        ("visit_count", "i4"),
        ("has_pole", "?"),
        ("nodes", NODE, MAX_NODES),
    ],
    align=True,
)

# The complexity of each operator; infinity forbids it.
OPERATOR_COMPLEXITY = np.dtype(
    [
        ("function", "f8", FUNCTION_CODES),
        ("add", "f8"),
        ("multiply", "f8"),
        ("divide", "f8"),
        ("root", "f8"),
        ("power", "f8"),
        ("max_size", "f8"),
    ],
    align=True,
)

# Instruction i writes register i, and reads the registers in `operands`.
INSTRUCTION = np.dtype([("constant", "f8"), ("opcode", "i2"), ("operands", "i2", 3)], align=True)

# A user-defined operator. Its first `MAX_ARITY` registers hold the arguments.
DEFINITION = np.dtype(
    [
        ("arity", "i8"),
        ("output", "i8"),  # the register of the value; later instructions are for derivatives
        ("derivatives", "i8", MAX_ARITY),  # the register of each
        ("instruction_count", "i8"),
        ("instructions", INSTRUCTION, MAX_INSTRUCTIONS),
    ],
    align=True,
)

# What is known about each column of a sample.
COLUMN = np.dtype(
    [
        ("low", "f8"),  # the range in which a formula should be defined
        ("high", "f8"),
        ("unit", "f8", DIMENSIONS),  # NaN if unknown
        ("is_positive", "?"),  # on every row
        ("required_mask", "i8"),  # a bit for each required column of the table that it reads
    ],
    align=True,
)

# The Gauss-Newton equations at one point. The residual counts as one more column of the Jacobian.
EQUATIONS = np.dtype(
    [
        ("gram", "f8", (MAX_CONSTANTS + 1, MAX_CONSTANTS + 1)),
        ("constants", "f8", MAX_CONSTANTS),
    ],
    align=True,
)

# An evaluator's state. Lanes come first, to stay aligned with cache lines. The evaluator appends
# the records `options` and `island`, so that kernels do not depend on their default values.
WORKSPACE_FIELDS = (
    ("value", "f8", (MAX_NODES, LANES)),
    ("argument", "f8", (MAX_NODES, LANES)),  # a GROUP's sum
    ("base", "f8", (MAX_NODES, LANES)),  # a factor without its exponent
    ("logarithm", "f8", (MAX_NODES, LANES)),  # of the base, if its power needed that
    ("adjoint", "f8", (MAX_NODES, LANES)),  # the output's derivative by a TERM or a base
    ("jacobian", "f8", (MAX_CONSTANTS + 1, LANES)),
    ("registers", "f8", (MAX_INSTRUCTIONS, LANES)),  # of a user-defined operator
    ("partial_sums", "f8", ((MAX_CONSTANTS + 1) * (MAX_CONSTANTS + 2) // 2, SIMD_WIDTH)),
    # The problem.
    ("template", TREE),
    ("operators", OPERATOR_COMPLEXITY),
    ("definitions", DEFINITION, FUNCTION_CODES - FIRST_DEFINED),
    ("loss_kind", "i8"),
    ("loss_scale", "f8"),  # the residual at which a loss stops being quadratic
    ("loss_unit", "f8"),  # its square times the sum of the weights
    ("loss_tilt", "f8"),  # 2 * level - 1 turns the absolute loss into that of a quantile
    ("poisson_loss", "f8"),  # the loss expected of pure Poisson noise; 0 if the target is no count
    ("null_loss", "f8"),  # the loss of the best constant
    ("loss_floor", "f8"),  # smaller losses are rounding errors
    ("parsimony", "f8"),  # the deviance that one unit of complexity is worth
    # The tree being evaluated, linked into the template.
    ("program", TREE),
    ("constant_index", "i8", MAX_NODES),  # per program node; -1 if its constant is fixed
    ("program_index", "i8", MAX_NODES),  # per tree node
    ("constant_count", "i8"),
    ("constant_node", "i8", MAX_CONSTANTS),
    ("coefficient_index", "i8", MAX_CONSTANTS),  # for an exponent, that of its term; else -1
    ("linear_owner", "i8", MAX_CONSTANTS),  # the outermost coefficient above it, or -1
    # Fitting.
    ("trial", EQUATIONS),
    ("accepted", EQUATIONS),
    ("ldl", "f8", (MAX_CONSTANTS, MAX_CONSTANTS)),
    ("covariance", "f8", (MAX_CONSTANTS, MAX_CONSTANTS)),
    ("step", "f8", MAX_CONSTANTS),
    ("center", "f8", MAX_CONSTANTS),
    ("damping", "f8", MAX_CONSTANTS),
    # Penalties.
    ("interval", "f8", (MAX_NODES, 2)),
    ("register_interval", "f8", (MAX_INSTRUCTIONS, 2)),
    ("nesting", "i8", MAX_NODES),
    ("unit", "f8", (MAX_NODES, DIMENSIONS)),
    # Searching.
    ("parent", TREE),
    ("trial_tree", TREE),
    ("term_tree", TREE),
    ("frontier", "f8", COMPLEXITY_LEVELS),  # the lowest deviance at or below each complexity
    ("archive_size", "i8"),
    ("offspring_count", "i8"),
    ("operation_count", "i8"),  # nodes times blocks evaluated: the deterministic measure of work
    ("random_state", "u8"),
    ("attempt_counts", "u1", ATTEMPT_BUCKETS),  # fits per structure hash
)
