import io
from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict

import pandas as pd
import PIL.Image
import pydantic
import pytest

from earnest import CodeAgent, UsageError
from tests.agent.helpers import scripted, told


class Invoice(pydantic.BaseModel):
    total: pydantic.PositiveInt
    due: date


@dataclass
class Point:
    x: int


class Row(TypedDict):
    name: str


@pytest.mark.parametrize(
    ("output_type", "wrong", "right", "expected"),
    [
        (int, "'many'", "'42'", 42),
        (int, "2.5", "2", 2),
        (list[int], "[1, 'b']", "(1, 2)", [1, 2]),
        (Literal["yes", "no"], "'maybe'", "'no'", "no"),
        (int | None, "[]", "None", None),
        (Point, "{'y': 1}", "{'x': 1}", Point(1)),
        (list[Row], "[{}]", "[{'name': 'a'}]", [{"name": "a"}]),
        (
            Invoice,
            "{'total': -1, 'due': '2025-01-02'}",
            "{'total': 1, 'due': '2025-01-02'}",
            Invoice(total=1, due=date(2025, 1, 2)),
        ),
    ],
)
def test_an_answer_of_the_wrong_type_goes_back(output_type, wrong, right, expected):
    model = scripted(f"final_answer({wrong})", f"final_answer({right})")
    run = CodeAgent(model).run("Go.", output_type=output_type)
    assert run.answer == expected
    assert "must be of type" in told(model, 0)
    assert "did not accept the answer" in told(model, 1)


def test_the_model_sees_the_fields_and_may_define_the_class_itself():
    model = scripted(
        "from dataclasses import *\n@dataclass\nclass Point:\n    x: int\nfinal_answer(Point(3))"
    )
    assert CodeAgent(model).run("Go.", output_type=Point).answer == Point(3)
    assert "x: int" in told(model)


def test_a_dataframe_is_an_output_type():
    model = scripted(
        "final_answer({'a': [1]})", "import pandas\nfinal_answer(pandas.DataFrame({'a': [1]}))"
    )
    run = CodeAgent(model).run("Go.", output_type=pd.DataFrame)
    assert run.answer.equals(pd.DataFrame({"a": [1]}))
    assert "DataFrame" in told(model)


def raises(answer):
    if answer % 2:
        raise ValueError("It must be even.")


def is_even(answer):
    """It must be even."""
    return answer % 2 == 0


async def awaited(answer):
    return "It must be even." if answer % 2 else None


@pytest.mark.parametrize("check", [raises, is_even, awaited])
def test_a_check_gives_its_reason(check):
    model = scripted("final_answer(1)", "final_answer(2)")
    assert CodeAgent(model).run("Go.", checks=[check]).answer == 2
    assert "It must be even." in told(model)


def test_the_agents_checks_and_the_runs_both_hold_and_a_crash_rejects():
    model = scripted("final_answer(None)", "final_answer(3)", "final_answer(2)", "final_answer(4)")
    assert CodeAgent(model, checks=[is_even]).run("Go.", checks=[lambda n: n > 2]).answer == 4
    assert "`is_even` raised TypeError" in told(model, 1)


def png():
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (4, 4)).save(buffer, "PNG")
    return buffer.getvalue()


def test_images_are_inputs(tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    model = scripted("final_answer(1)", vision=True)
    images = [tmp_path / "a.png", png(), PIL.Image.new("L", (2, 2))]
    CodeAgent(model).run("Look.", images=images, files=[tmp_path / "a.png"])
    assert [image.media_type for image in model.requests[0][-1].images] == ["image/png"] * 4
    with pytest.raises(UsageError, match="does not read images"):
        CodeAgent(scripted()).run("Look.", images=[png()])


@pytest.mark.parametrize("vision", [True, False])
def test_only_a_model_with_vision_sees_what_it_drew(vision):
    draw = "import PIL.Image as I\nI.new('L', (3, 3)).save('a.png')\nopen('no.png', 'w').write('x')"
    model = scripted(draw, "final_answer(1)", vision=vision)
    CodeAgent(model).run("Draw.")
    assert len(model.requests[1][-1].images) == int(vision)
    assert "a.png" in told(model)
