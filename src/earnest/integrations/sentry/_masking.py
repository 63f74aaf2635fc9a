"""Code without the data that is written in it."""

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Number, String

_LONGEST_NUMBER = 3
_MASK = "…"


def masked(code: str) -> str:
    """`code`, line for line, without the text of its strings and comments or its long numbers.

    A lexer is used, and not a parser, because the code may be what failed to parse.
    """
    pieces = [""]
    for _, kind, text in PythonLexer().get_tokens_unprocessed(code + "\n"):
        if kind in String.Affix or (kind in String and not text.strip("'\"")):
            pieces.append(text)
        elif kind in Comment:
            pieces.append(f"# {_MASK}")
        elif kind in String or (kind in Number and len(text) > _LONGEST_NUMBER):
            for character in text:
                piece = "\n" if character == "\n" else _MASK
                if piece == "\n" or pieces[-1] != _MASK:
                    pieces.append(piece)
        else:
            pieces.append(text)
    return "".join(pieces).removesuffix("\n")
