"""Two tools that the code would call by one name."""

from collections.abc import Iterator, Sequence

from earnest.lint._subject import Problem, Subject


def check(subjects: Sequence[Subject]) -> Iterator[Problem]:
    first: dict[str, Subject] = {}
    for subject in subjects:
        name = subject.interface.name
        if (other := first.setdefault(name, subject)) is not subject:
            yield Problem(
                (subject, other),
                f"`{name}` is also the name of a tool in {other.location}, so one agent cannot "
                "have both.",
                "Rename one for what sets it apart, or drop it.",
            )
