"""The one list of actions on a finished run. An entry gives an action its command and its form."""

from formulant.api.actions.decisions import CALIBRATE, OPTIMIZE
from formulant.api.actions.export import EXPORT
from formulant.api.actions.plot import PLOT
from formulant.api.actions.predict import PREDICT
from formulant.api.actions.report import REPORT
from formulant.api.actions.score import SCORE
from formulant.api.actions.simulate import SIMULATE
from formulant.api.actions.solve import SOLVE
from formulant.runs.action import RunAction

# In the order of `--help`.
RUN_ACTIONS: dict[str, RunAction] = {
    action.name: action
    for action in (PREDICT, SOLVE, OPTIMIZE, CALIBRATE, SIMULATE, SCORE, PLOT, EXPORT, REPORT)
}
