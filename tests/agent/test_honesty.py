"""Ways in which a run could go wrong without anyone being told."""

import asyncio
import json

import pytest

from earnest import Budget, CodeAgent, Store, tool
from tests.agent.helpers import run_script, scripted, seen, told


@pytest.fixture
def made():
    return []


@pytest.fixture
def refund(made):
    async def refund(amount: int) -> None:
        """Give money back."""
        made.append(amount)

    return refund


@pytest.mark.parametrize(
    "code",
    [
        "refund(1); final_answer('Please await our email.')",
        "import asyncio  # async\nrefund(1); final_answer(0)",
        "from asyncio import run as go\ngo(refund(1)); final_answer(0)",
        "import asyncio as aio\naio.run(refund(1)); final_answer(0)",
    ],
)
def test_an_async_tool_is_called_whatever_words_the_step_holds(refund, made, code):
    run, _ = run_script(code, tools=[refund])
    assert (run.status, made) == ("answered", [1])


def test_a_call_that_was_not_awaited_is_named_and_holds_the_answer_back(refund, made):
    forgetful = "await refund(1)\nrefund(2)"
    run, model = run_script(
        forgetful, f"{forgetful}\nfinal_answer('both')", "final_answer('one')", tools=[refund]
    )
    assert (run.answer, made) == ("one", [1, 1])
    assert all("that call was not made" in told(model, number) for number in (1, 2))


@pytest.mark.parametrize("verdict", ["no", (False, "too much"), 1])
def test_only_true_approves(refund, made, verdict):
    guarded = tool(refund, requires_approval=True)
    run, _ = run_script("refund(1)", tools=[guarded], approver=lambda call: verdict)
    assert (run.status, made) == ("failed", [])
    assert "must return True or False" in run.error


@pytest.mark.parametrize("verdict", [["too small"], [], (False, "too small")])
def test_a_check_that_returns_a_collection_fails_the_run(verdict):
    run, _ = run_script("final_answer(1)", checks=[lambda answer: verdict])
    assert run.status == "failed" and "must return None or True" in run.error


def test_a_check_may_return_its_error():
    checks = [lambda answer: ValueError("too small") if answer < 2 else None]
    run, model = run_script("final_answer(1)", "final_answer(2)", checks=checks)
    assert run.answer == 2 and "too small" in told(model)


def test_a_file_left_open_at_the_answer_is_whole():
    run, _ = run_script(
        "import csv\nrows = csv.writer(open('a.csv', 'w'))\nrows.writerow([1, 2])",
        "final_answer('a.csv')",
    )
    assert [file.read_bytes() for file in run.output_files] == [b"1,2\r\n"]


def test_a_file_that_was_removed_is_no_output(tmp_path):
    run, _ = run_script(
        "import os\nfor name in 'abc': open(name, 'w').write(name)",
        "os.remove('a'); os.rename('b', 'd'); os.remove('c')",
        "open('c', 'w').write('again'); final_answer(1)",
        store=tmp_path / "runs.db",
    )
    with Store(tmp_path / "runs.db") as store:
        for version in (run, store.get(run.id)):
            assert {f.name: f.read_text() for f in version.output_files} == {"d": "b", "c": "again"}


@pytest.mark.parametrize(
    ("stall", "fate"), [("sum(range(10**12))", "rolled back"), ("time.sleep(60)", "are kept")]
)
def test_the_turn_after_a_cancelled_one_is_told_of_the_variables_first(stall, fate):
    model = scripted("import time; final_answer(1)", f"reached()\n{stall}", "final_answer(2)")

    async def talk():
        running = asyncio.Event()

        async def reached() -> None:
            """Say that the step has begun."""
            running.set()

        async with CodeAgent(model, [reached]).conversation() as conversation:
            await conversation.arun("One.")
            turn = asyncio.create_task(conversation.arun("Two."))
            await running.wait()
            await asyncio.sleep(0.5)
            turn.cancel()
            await asyncio.wait([turn])
            await conversation.arun("Three.")

    asyncio.run(talk())
    assert fate in seen(model)


def test_doubts_about_a_sub_agents_answer_reach_the_model_and_the_user():
    def search() -> str:
        """Search the web."""
        raise OSError("503")

    helper = CodeAgent(scripted("search()", "final_answer(7)"), [search], budget=Budget(steps=2))
    tools = [helper.as_tool(name="helper", description="Looks things up.")]
    run, model = run_script("x = helper('Find it.')", "final_answer(x)", tools=tools)
    for text in (told(model), " ".join(run.warnings)):
        assert "never succeeded" in text and "at the limit" in text


def test_a_resumed_model_is_shown_what_an_unfinished_sub_agent_did(tmp_path):
    def mail(to: str) -> None:
        """Send a letter."""
        if to == "stop":
            raise KeyboardInterrupt

    helper = CodeAgent(scripted("mail('ann' + 'e')\nmail('stop')"), [mail])
    model = scripted("helper('Write.')", "final_answer(1)")
    tools = [helper.as_tool(name="helper", description="Writes letters.")]
    agent = CodeAgent(model, tools, store=tmp_path / "runs.db")
    with pytest.raises(KeyboardInterrupt):
        agent.run("Have it written.")
    with Store(tmp_path / "runs.db") as store:
        [parent] = [run for run in store.runs() if run.task == "Have it written."]
    assert agent.resume(parent.id).answer == 1
    assert "mail(to='anne')" in seen(model)


@pytest.mark.parametrize(
    ("answer", "part"),
    [
        ("10**5000", "0" * 5000),
        ("[numpy.arange(5000)]", " 2500,"),
        ("numpy.array([1234567.891234567])", "1234567.891234567"),
        ("{'a': pandas.DataFrame({'n': range(100, 200)})}", " 150\n"),
        ("pandas.Series(['long ' * 30 + 'end'])", "long end"),
        ("pandas.DataFrame({'n': [1234567.891234, 1e-9]})", "1234567.891234"),
        ("[polars.DataFrame({'n': [1234567.891234] * 99})]", "1234567.891234"),
    ],
    ids=range(7),
)
def test_the_command_line_prints_an_answer_whole(cli, answer, part):
    libraries = [name for name in ("sys", "numpy", "pandas", "polars") if name in f"sys {answer}"]
    done = cli("exec", "-", input=f"import {', '.join(libraries)}\nfinal_answer({answer})")
    assert part in done.stdout, done.stderr


def test_exec_gives_the_answer_in_json(cli):
    done = cli("exec", "-", "--json", input="final_answer({'a': 1})")
    assert json.loads(done.stdout)["answer"] == {"a": 1}
