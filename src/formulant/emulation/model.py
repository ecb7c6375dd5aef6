"""The model of a study with several outputs."""

from formulant.models.multi_output import MultiOutputModel
from formulant.models.protocol import Score
from formulant.tables import Schema, Table


class StudyModel(MultiOutputModel):
    """It is scored on its first output alone, so a table need not have the others."""

    @property
    def target_schema(self) -> Schema:
        return self.first.target_schema

    def score(self, table: Table) -> Score:
        return self.first.score(table)

    def describe(self) -> str:
        return self.first.describe()
