"""A conversation on standard input and output."""

import sys

from kbgn.chat import Chat


def converse(chat: Chat, method: str | None, beams: int) -> None:
    chat.answers("what is this", method, beams=beams)  # The one-off work, so that the first turn is quick too.

    def prompt() -> None:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)

    print("Ask about the photo. Ctrl-D ends the conversation.", file=sys.stderr)
    prompt()
    for line in sys.stdin:
        if question := line.strip():
            if unknown := chat.unknown_words(question.rstrip("?")):
                print(f"(Not in the run's vocabulary: {', '.join(unknown)})", file=sys.stderr)
            print(chat.ask(question, method, beams=beams), flush=True)
        prompt()
