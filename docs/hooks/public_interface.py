"""A Griffe extension that says what the reference shows of dnsd's source."""

from typing import Any

import griffe

SHOWN_SPECIAL_METHODS = ("__init__", "__call__")


def _is_a_detail(member: griffe.Object, cls: griffe.Class) -> bool:
    """Whether it is Python's or torch's plumbing, or an attribute that nothing describes."""
    if member.is_special or member.name == "extra_repr":
        return member.name not in SHOWN_SPECIAL_METHODS
    if not member.is_attribute or member.docstring or "property" in member.labels:
        return False
    is_enum_value = member.name.isupper() and "class-attribute" in member.labels
    is_field = "NamedTuple" in map(str, cls.bases)
    return not (is_enum_value or is_field)


class PublicInterface(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **details: Any) -> None:
        """Shows the zoo's layers and enums, which are public but not in its `__all__`."""
        for name, member in pkg["zoo"].members.items():
            if not name.startswith("_"):
                member.public = True

    def on_instance(self, *, obj: griffe.Object, **details: Any) -> None:
        """Turns the "::" that announces a formula into one colon."""
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("::\n", ":\n")

    def on_class_members(self, *, cls: griffe.Class, **details: Any) -> None:
        """Leaves out the details of a class."""
        for name, member in list(cls.members.items()):
            if not member.is_alias and _is_a_detail(member, cls):
                cls.del_member(name)

    def on_class(self, *, cls: griffe.Class, **details: Any) -> None:
        """Gives a method without a docstring that of the method that it overrides."""
        for name, method in cls.functions.items():
            if not method.docstring:
                overridden = [base.members[name] for base in cls.mro() if name in base.members]
                method.docstring = next((m.docstring for m in overridden if m.docstring), None)
