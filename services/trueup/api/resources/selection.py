"""Which objects a list or a watch asks for: by namespace, name, labels and fields."""

import re
from bisect import bisect_right
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from dataclasses import dataclass

from trueup.api.http.errors import HttpError
from trueup.api.resources.node_cache import sorted_keys
from trueup.api.resources.scopes import Scope
from trueup.api.resources.served import CachedObject, Transition
from trueup.core.domain.selectors import meets
from trueup.core.runtime.pacing import paced
from trueup_schemas.columns import at
from trueup_schemas.resource import Requirement, resource_key

_NAME, _NAMESPACE = "metadata.name", "metadata.namespace"
_WORD = r"[\w./-]"
_LABEL_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD}+)|(?P<key>{_WORD}+)\s*(?:(?P<sign>==?|!=)\s*(?P<value>{_WORD}*)"
    rf"|(?<=\s)(?P<among>in|notin)\s*\((?P<values>[\w./,\s-]*)\))?)\s*(?:,(?!$)|$)",
    re.ASCII,
)
_FIELD_TERM = re.compile(r"([\w.]+)(==?|!=)(.*)")


@dataclass(frozen=True, slots=True)
class Selection:
    labels: tuple[Requirement, ...]
    fields: tuple[Requirement, ...]
    namespaced: bool

    @classmethod
    def of(cls, scope: Scope, query: Mapping[str, str]) -> "Selection":
        given = {_NAME: scope.name, _NAMESPACE: scope.namespace}
        fields = [_equal(key, "=", value) for key, value in given.items() if value]
        fields += _field_terms(scope, query.get("fieldSelector", ""))
        labels = label_terms(query.get("labelSelector", "").strip())
        return cls(tuple(labels), tuple(fields), scope.kind.api.namespaced)

    def selects(self, served: CachedObject | None) -> bool:
        if served is None or not all(meets(term, served.labels) for term in self.labels):
            return False
        return all(meets(term, {term.key: _field(served, term.key)}) for term in self.fields)

    def may_have_selected(self, transition: Transition) -> bool:
        """Whether the object may have been selected in a state that the transition passes over."""
        named = [term for term in self.fields if term.key in (_NAME, _NAMESPACE)]
        # Labels are in an object's own record, but other fields may be derived.
        unknown = transition.rewritten if len(named) == len(self.fields) else transition.skips
        address = _address(transition.key)
        return unknown and all(meets(term, address) for term in named)

    @property
    def only(self) -> str:
        """The key of the one object that can be selected, if the selection names one."""
        name, namespace = self._required(_NAME), self._required(_NAMESPACE)
        return resource_key(namespace, name) if name and (namespace or not self.namespaced) else ""

    def among(self, objects: Mapping[str, CachedObject]) -> list[CachedObject]:
        """The selected objects, sorted by key."""
        return [*filter(self.selects, (objects[key] for key in self.candidates(objects)))]

    async def scan(
        self, objects: Mapping[str, CachedObject], keys: Iterable[str]
    ) -> AsyncGenerator[CachedObject, None]:
        """The selected objects among those with these keys. Other requests are served meanwhile."""
        async for key in paced(keys):
            if self.selects(served := objects[key]):
                yield served

    def candidates(self, objects: Mapping[str, CachedObject], after: str = "") -> list[str]:
        """The sorted keys that may be selected. Selecting one by name does not scan the rest."""
        if only := self.only:
            return [only] if only > after and only in objects else []
        keys = sorted_keys(objects)
        keys = keys[bisect_right(keys, after) :]
        prefix = resource_key(self._required(_NAMESPACE), "")
        return [key for key in keys if key.startswith(prefix)] if prefix else keys

    def _required(self, field: str) -> str:
        equal = (term for term in self.fields if term.key == field and term.operator == "In")
        return next((term.values[0] for term in equal), "")


def _address(key: str) -> dict[str, str]:
    namespace, _, name = key.rpartition("/")
    return {_NAME: name, _NAMESPACE: namespace}


def _field(served: CachedObject, path: str) -> str:
    if path in (_NAME, _NAMESPACE):
        return _address(served.key)[path]
    value = at(*path.split("."))(served.manifest())
    if isinstance(value, bool) or path == "spec.unschedulable":
        return "true" if value else "false"
    return "" if value is None else str(value)


def _equal(key: str, sign: str, value: str) -> Requirement:
    return Requirement(key=key, operator="NotIn" if sign == "!=" else "In", values=(value,))


def label_terms(text: str) -> Iterator[Requirement]:
    position = 0
    while position < len(text):
        term = _LABEL_TERM.match(text, position)
        if term is None:
            raise HttpError(
                400,
                f"the label selector is not understood from {text[position:][:100]!r}; "
                "use KEY, !KEY, KEY=V, KEY!=V, KEY in (V,W) or KEY notin (V,W)",
            )
        position = term.end()
        if term["absent"]:
            yield Requirement(key=term["absent"], operator="DoesNotExist")
        elif term["sign"]:
            yield _equal(term["key"], term["sign"], term["value"])
        elif term["among"]:
            yield Requirement(
                key=term["key"],
                operator="In" if term["among"] == "in" else "NotIn",
                values=tuple(value.strip() for value in term["values"].split(",")),
            )
        else:
            yield Requirement(key=term["key"], operator="Exists")


def _field_terms(scope: Scope, text: str) -> Iterator[Requirement]:
    known = (_NAME, _NAMESPACE, *scope.kind.api.selectable)
    for part in filter(None, text.split(",")):
        term = _FIELD_TERM.fullmatch(part)
        if term is None or term[1] not in known:
            raise HttpError(
                400,
                f"the field selector {part[:100]!r} is not supported for {scope.kind.api.plural}; "
                f"use = or != with {', '.join(known)}",
            )
        yield _equal(*term.groups())
