"""The syntax tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from qcqpc.syntax.source import Place


@dataclass(slots=True)
class Node:
    place: Place  # What an error's caret points to.
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        self.depth = 1 + max((child.depth for child in self.children()), default=0)

    def children(self) -> Iterator[Node]:
        for name in self.__match_args__[1:]:
            part = getattr(self, name)
            if isinstance(part, Node):
                yield part
            elif isinstance(part, list):
                yield from part

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children():
            yield from child.walk()


@dataclass(slots=True)
class Leaf(Node):
    def __post_init__(self) -> None:
        self.depth = 1


@dataclass(slots=True)
class Literal(Leaf):
    value: Any


@dataclass(slots=True)
class Name(Leaf):
    name: str


@dataclass(slots=True)
class Items(Node):
    bracket: str  # "[", "(" or "{".
    items: list[Node]


@dataclass(slots=True)
class Operation(Node):
    """Operators of one precedence, applied from the left. A long sum is not a deep tree."""

    operands: list[Node]
    operators: list[Name]


@dataclass(slots=True)
class Sum(Operation):
    pass


@dataclass(slots=True)
class Comparison(Operation):
    pass


@dataclass(slots=True)
class Membership(Node):
    element: Node
    region: Node


@dataclass(slots=True)
class Negation(Node):
    operand: Node


@dataclass(slots=True)
class Slice(Node):
    parts: list[Node]


@dataclass(slots=True)
class Index(Node):
    base: Node
    subscripts: list[Node]


@dataclass(slots=True)
class Attribute(Node):
    base: Node
    name: str


@dataclass(slots=True)
class Keyword(Node):
    name: str
    value: Node


@dataclass(slots=True)
class Call(Node):
    function: Node
    arguments: list[Node]


@dataclass(slots=True)
class Clause(Node):
    """`for targets in values if condition ...`"""

    targets: tuple[str, ...]
    values: Node
    conditions: list[Node]


@dataclass(slots=True)
class Comprehension(Node):
    body: Node
    clauses: list[Clause]
    is_generator: bool  # Written as a call's argument, with no brackets of its own.


@dataclass(slots=True)
class Param(Node):
    name: str
    default: Node | None


@dataclass(slots=True)
class Var(Node):
    name: str
    shape: list[Node]
    region: Node | None


@dataclass(slots=True)
class Let(Node):
    name: str
    value: Node


@dataclass(slots=True)
class Constraint(Node):
    """A constraint, or a call of a macro for the statements in it."""

    label: str | None
    body: Node


@dataclass(slots=True)
class Verify(Node):
    label: str | None
    body: Node


@dataclass(slots=True)
class Objective(Node):
    is_maximum: bool
    body: Node


@dataclass(slots=True)
class Cut(Node):
    label: str | None
    family: str
    arguments: list[Node]


@dataclass(slots=True)
class Loop(Node):
    clause: Clause
    body: list[Node]


@dataclass(slots=True)
class Macro(Node):
    name: str
    parameters: tuple[str, ...]
    body: list[Node]


@dataclass(slots=True)
class Return(Node):
    value: Node


@dataclass(slots=True)
class Version(Leaf):
    pass
