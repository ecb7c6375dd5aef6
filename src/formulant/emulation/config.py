"""The options of a study. Its inputs, outputs and simulator are in the study file."""

from formulant.config.common import BudgetConfig, ReadConfig


class StudyConfig(BudgetConfig, ReadConfig):
    """The budget of each output's final ensemble, and how tables of runs are read."""
