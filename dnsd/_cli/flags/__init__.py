"""Each command's flags. A module's docstring is its command's line of help.

The command answers `--help` and mistakes from these alone, so they import only the standard library
and each other. What a command does is in the module of the same name in the folder above.
"""
