"""Telling a step that is new from one that repeats an earlier step."""

from collections.abc import Hashable

from earnest.doctor._corpus import Incident


def signature(incident: Incident) -> Hashable:
    """Equal for two steps that fail for one cause, or run one program to the same effect."""
    result = incident.step.result
    if result is None:
        return None
    if result.failure:
        return result.failure.fingerprint
    # Polling and paging rerun one program, and progress shows only in what the tools return.
    returned = repr([(call.arguments, call.result) for call in result.calls])
    return incident.code.strip(), result.stdout, result.display, hash(returned)


def repeats(incidents: list[Incident]) -> list[bool]:
    """For each step of a run, whether it repeats an earlier one."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(signature(i), index) != index for index, i in enumerate(incidents)]
