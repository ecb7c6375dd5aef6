"""Options, declared once. The command line, the workbench and the manifest derive from them."""

from formulant.config.base import Config, Option, OptionError, OptionField, spell_options

__all__ = ["Config", "Option", "OptionError", "OptionField", "spell_options"]
