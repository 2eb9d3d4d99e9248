"""The types of data that comes from a JSON or YAML file, or goes into one."""

from typing import Any

# Its values are checked where they are read into a typed record.
JsonObject = dict[str, Any]
