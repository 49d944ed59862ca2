"""The API's errors. Each is sent to the client as a Kubernetes Status."""

from collections.abc import Iterable
from http import HTTPStatus

from trueup.core.domain.failure import Failure
from trueup_schemas.base import Json, Problem
from trueup_schemas.resource import Resource

NAME_LIMIT = 253

_REASONS = {
    408: "Timeout",
    410: "Expired",
    413: "RequestEntityTooLarge",
    422: "Invalid",
    431: "RequestEntityTooLarge",
    500: "InternalError",
}
"""Kubernetes' reason for any other code is its HTTP phrase without spaces, such as NotFound."""


class HttpError(Failure):
    def __init__(
        self, code: int, message: str, *, reason: str = "", details: Json | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason or _REASONS.get(code) or HTTPStatus(code).phrase.replace(" ", "")
        self.details = details

    def causes(self) -> list[str]:
        """Each problem as a field and a message, or the whole message if the details list none."""
        causes = (self.details or {}).get("causes", ())
        return [f"{cause['field']}: {cause['message']}" for cause in causes] or [str(self)]

    def status(self) -> Json:
        return {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": str(self),
            "reason": self.reason,
            "code": self.code,
        } | ({"details": self.details} if self.details else {})


def about(kind: type[Resource], name: str, code: int, what: str, reason: str = "") -> HttpError:
    """An error that names its object as Kubernetes does."""
    api, name = kind.api, name[:NAME_LIMIT]
    resource = f"{api.plural}.{api.group}".rstrip(".")
    details = {"name": name, "group": api.group, "kind": api.plural}
    return HttpError(code, f'{resource} "{name}" {what}', reason=reason, details=details)


def not_found(kind: type[Resource], name: str) -> HttpError:
    return about(kind, name, 404, "not found")


def invalid(kind: type[Resource], name: str, problems: Iterable[Problem]) -> HttpError:
    """kubectl prints the causes, and other clients the message, so both list every problem."""
    problems, name = list(problems), name[:NAME_LIMIT]
    causes = [
        {
            "reason": "FieldValueInvalid",
            "field": problem.path or "manifest",
            "message": str(Problem("", problem.message, problem.remedy)),
        }
        for problem in problems
    ]
    return HttpError(
        422,
        f'{kind.__name__} "{name}" is invalid: ' + "\n".join(map(str, problems)),
        details={"name": name, "group": kind.api.group, "kind": kind.__name__, "causes": causes},
    )
