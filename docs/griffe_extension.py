"""Adapts our docstrings and classes for the API pages. `mkdocs.yml` loads it."""

import re
from typing import Any

import griffe


class ApiPages(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Fence each doctest, which Markdown would otherwise take for a nested quotation."""
        if obj.docstring:
            doctest = r"^>>> .*(?:\n.+)*"
            fenced = "```pycon\n\\g<0>\n```"
            obj.docstring.value = re.sub(doctest, fenced, obj.docstring.value, flags=re.M)

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """Drop private attributes, which Griffe would list among a dataclass's arguments."""
        for name in [name for name in cls.members if name.startswith("_")]:
            if cls.members[name].is_attribute and name != "_":  # `_` marks keyword-only fields.
                del cls.members[name]

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """List the methods that a public class inherits from a base that has no page of its own."""
        exported = [
            name.final_target
            for name in pkg.members.values()
            if name.is_alias and "." in name.target_path
        ]
        classes = [found for found in exported if found.is_class]
        for cls in classes:
            public_bases = [base for base in cls.mro() if base in classes]
            for name, member in cls.inherited_members.items():
                if not any(name in base.all_members for base in public_bases):
                    cls.members[name] = griffe.Alias(name, member.final_target, parent=cls)
