"""A support agent over SQLite. A refund above 50 waits for a person's approval.

EARNEST_MODEL=openai:NAME python examples/support.py "Ada's kettle arrived broken. Refund it."
"""

import sqlite3
import sys
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from earnest import CodeAgent, Run, ToolCall, tool

SCHEMA = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer, item, paid_cents, refunded_cents DEFAULT 0);
INSERT INTO orders (customer, item, paid_cents)
VALUES ('Ada', 'kettle', 8900), ('Ada', 'mug', 1200), ('Grace', 'lamp', 4500);
"""


@dataclass
class Order:
    id: int
    item: str
    paid: Decimal
    refunded: Decimal


class Shop:
    """The connection stays in this process: the model's code sees only the two tools."""

    def __init__(self) -> None:
        self.database = sqlite3.connect(":memory:")
        self.database.executescript(SCHEMA)

    def find_orders(self, customer: str) -> list[Order]:
        """List a customer's orders, by first name. The list is empty for an unknown name."""
        rows = self.database.execute(
            "SELECT id, item, paid_cents, refunded_cents FROM orders WHERE customer = ?", [customer]
        )
        return [
            Order(key, item, Decimal(paid) / 100, Decimal(refunded) / 100)
            for key, item, paid, refunded in rows
        ]

    @tool(requires_approval=lambda amount: amount > 50)
    def refund(self, order_id: int, amount: Decimal) -> str:
        """Refund part or all of an order, and return a confirmation.

        Raises:
            ValueError: The order is unknown, or the amount is not within what is left of it.
        """
        with self.database:
            changed = self.database.execute(
                "UPDATE orders SET refunded_cents = refunded_cents + :cents "
                "WHERE id = :id AND :cents > 0 AND refunded_cents + :cents <= paid_cents",
                {"cents": round(amount * 100), "id": order_id},
            )
        if not changed.rowcount:
            raise ValueError(f"Order {order_id} does not have {amount} left to refund.")
        return f"Refunded {amount} on order {order_id}."


def ask_at_terminal(call: ToolCall) -> bool:
    return input(f"Allow {call}? [y/N] ").strip().lower() == "y"


def handle(request: str, shop: Shop, decide: Callable[[ToolCall], bool], model=None) -> Run:
    agent = CodeAgent(
        model,
        tools=[shop.find_orders, shop.refund],
        name="support",
        instructions="You work in customer support. Answer with a short message to the customer.",
    )
    run = agent.run(request, output_type=str)
    # No sandbox is held while a person decides. With `store=`, another process could go on.
    while run.status == "awaiting_approval":
        approved = [call.id for call in run.pending if decide(call)]
        denied = [call.id for call in run.pending if call.id not in approved]
        run = agent.resume(run.id, approve=approved, deny=denied)
    return run


if __name__ == "__main__":
    request = " ".join(sys.argv[1:]) or "Ada's kettle arrived broken. Refund it."
    print(handle(request, Shop(), ask_at_terminal).answer)
