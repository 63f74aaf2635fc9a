import io

from earnest import Sandbox
from earnest.toolbox import ask_user


def test_the_user_is_asked_until_the_input_ends(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("Oban\r\n\n"))
    with Sandbox(tools=[ask_user]) as box:
        assert (
            box.run(r"ask_user('Which port?\n\x1b[2J'), ask_user('And?')").display == "('Oban', '')"
        )
        failure = box.run("ask_user('Hello?')").failure
    assert (failure.kind, failure.type) == ("tool", "EOFError")
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("The agent asks:\n  | Which port?\n  | \\x1b[2J\nYour answer: ")
