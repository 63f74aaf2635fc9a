import smolagents


class Scripted(smolagents.Model):
    """Gives each reply in turn as a code block. An exception among them is raised."""

    def __init__(self, *replies):
        super().__init__(model_id="scripted")
        self.replies = list(replies)
        self.prompts = []

    def generate(self, messages, **options):
        parts = [part for message in messages for part in message.content]
        self.prompts.append("\n".join(part.get("text", "") for part in parts))
        reply = self.replies.pop(0)
        if isinstance(reply, BaseException):
            raise reply
        usage = smolagents.TokenUsage(input_tokens=100, output_tokens=10)
        return smolagents.ChatMessage("assistant", f"<code>\n{reply}\n</code>", token_usage=usage)


def code_agent(*replies, tools=(), **options):
    model = Scripted(*replies)
    return smolagents.CodeAgent(list(tools), model, verbosity_level=-1, **options)


class Till(smolagents.Tool):
    name = "ring_up"
    description = "Add a sale to the till, and return the total so far."
    inputs = {  # noqa: RUF012
        "price": {"type": "number", "description": "The price of one."},
        "count": {"type": "integer", "description": "How many were sold.", "nullable": True},
    }
    output_type = "number"

    def setup(self):
        super().setup()
        self.total = 0

    def forward(self, price, count=1):
        if price < 0:
            raise ValueError("a price cannot be negative")
        self.total += price * count
        return self.total


@smolagents.tool
def shout(text: str, times: int = 1) -> str:
    """Repeat text in capitals.

    Args:
        text: What to say.
        times: How often.
    """
    return smolagents.AgentText(str(text).upper() * times)
