"""Operations on runs of any kind, shared by the command, Python and the workbench."""
