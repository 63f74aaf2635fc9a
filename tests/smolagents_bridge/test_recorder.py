import json

import pytest
import smolagents

from earnest import FailureKind, RunStatus, Store
from earnest.integrations.smolagents import RunRecorder
from tests.smolagents_bridge.helpers import Till, code_agent


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "runs.db") as opened:
        yield opened


@pytest.fixture
def recorded(store):
    return {"step_callbacks": [RunRecorder(store.path)]}


def test_the_doctor_names_the_wall_that_its_interpreter_put_up(store, recorded, cli):
    spread = "print({**{'a': 1}})"
    agent = code_agent(spread, spread, "final_answer((1, 2))", name="clerk", **recorded)
    agent.run("Merge them.")
    run = store.get("last")
    assert (run.task, run.answer, run.usage.total_tokens) == ("Merge them.", (1, 2), 330)
    assert (run.setup.source, run.setup.agent, run.setup.model) == (
        "smolagents",
        "clerk",
        "scripted",
    )
    assert [step.repeats for step in run.steps] == [0, 1, 0]
    findings = json.loads(cli("doctor", "--store", store.path, "--json").stdout)
    assert any("misleading" in finding["kind"] for finding in findings)


def test_a_run_on_our_sandbox_is_still_not_ours_to_resume(store, recorded, sandboxed, cli):
    sandboxed("print(1)", "print(2)", max_steps=1, **recorded).run("Go.")
    done = cli("resume", "last", "--store", store.path)
    assert done.returncode == 2
    assert "imported from smolagents" in done.stderr


def test_on_our_sandbox_the_exact_results_are_kept(store, recorded, sandboxed):
    checks = [lambda answer, memory, agent: answer > 2]
    replies = ("ring_up(2)\nring_up(-1)", "ring_up(-5)", "final_answer(2)", "final_answer(3)")
    sandboxed(*replies, tools=[Till()], final_answer_checks=checks, **recorded).run("Go.")
    run = store.get("last")
    assert (run.setup.source, run.setup.policy["step_timeout"], run.answer) == ("earnest", 30, 3)
    assert [tool.name for tool in run.setup.tools] == ["ring_up"]
    first, second, rejected, _ = run.steps
    assert [(call.arguments, call.status) for call in first.result.calls] == [
        ({"price": 2}, "ok"),
        ({"price": -1}, "error"),
    ]
    assert (first.result.failure.kind, second.repeats) == (FailureKind.TOOL, 1)
    assert (rejected.result.answered, rejected.result.failure.subject) == (False, "final_answer")


def test_each_task_is_a_run_and_steps_are_stored_as_they_end(store, recorded):
    seen = []
    recorded["step_callbacks"].append(lambda step: seen.append(store.get("last").status))
    agent = code_agent("print(1)", "final_answer(1)", "final_answer(2)", **recorded)
    agent.run("First.")
    agent.run("Second.", reset=False)
    assert seen == ["running", "answered", "answered"]
    assert [(r.task, len(r.steps), r.answer) for r in store.runs()] == [
        ("Second.", 1, 2),
        ("First.", 2, 1),
    ]


def test_running_out_of_steps(store, recorded):
    code_agent("print(1)", "a guess", **recorded).run("Go.", max_steps=1)
    run = store.get("last")
    assert (run.status, len(run.steps), run.setup.budget.steps) == (RunStatus.OUT_OF_BUDGET, 1, 1)
    assert "a guess" in run.error


def test_a_models_failure(store, recorded):
    with pytest.raises(smolagents.AgentGenerationError):
        code_agent("print(1)", ConnectionError("no route"), **recorded).run("Go.")
    run = store.get("last")
    assert (run.status, len(run.steps)) == (RunStatus.FAILED, 1)
    assert "no route" in run.error


def test_an_error_that_the_caller_is_handling_is_not_the_runs(store, recorded):
    try:
        raise LookupError("unrelated")
    except LookupError:
        code_agent("print(1)", "print(2)", "final_answer(1)", **recorded).run("Go.")
    assert [type(event).__name__ for event in store.events("last")].count("RunFinished") == 1


def test_ctrl_c_and_interrupt(store, recorded):
    with pytest.raises(KeyboardInterrupt):
        code_agent("print(1)", KeyboardInterrupt(), **recorded).run("Go.")
    recorded["step_callbacks"].insert(0, lambda step, agent: agent.interrupt())
    with pytest.raises(smolagents.AgentError):
        code_agent("print(1)", **recorded).run("Go.")
    assert [run.status for run in store.runs()] == [RunStatus.CANCELLED] * 2


def test_plans_count_towards_usage(store, recorded):
    code_agent("the plan", "final_answer(1)", planning_interval=5, **recorded).run("Go.")
    run = store.get("last")
    assert (len(run.steps), run.usage.requests) == (1, 2)


def test_a_store_that_fails_warns_and_the_run_goes_on(store):
    recorder = RunRecorder(store)
    store.close()
    with pytest.warns(UserWarning, match="could not record a step: The store .* is closed"):
        assert code_agent("final_answer(1)", step_callbacks=[recorder]).run("Go.") == 1
