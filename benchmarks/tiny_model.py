"""How often a small local model gets a sum right, through the whole agent.

Usage: python benchmarks/tiny_model.py [MODEL]
"""

import random
import sys

from earnest import CodeAgent

MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
FORMS = {
    "What is {a} * {b}?": lambda a, b, c: a * b,
    "What is {a} + {b}?": lambda a, b, c: a + b,
    "What is {b} - {a}?": lambda a, b, c: b - a,
    "What is {a} / {b}?": lambda a, b, c: a / b,
    "What is {a} // {b}?": lambda a, b, c: a // b,
    "What is {a} % {b}?": lambda a, b, c: a % b,
    "What is {b} ** {c}?": lambda a, b, c: b**c,
    "What is {c} * ({a} + {b})?": lambda a, b, c: c * (a + b),
    "Calculate {a} times {b}.": lambda a, b, c: a * b,
    "Subtract {b} from {a}.": lambda a, b, c: a - b,
}
ROUNDS = 2


def main() -> None:
    agent = CodeAgent(model=sys.argv[1] if sys.argv[1:] else MODEL)
    rng = random.Random(1)
    print("| Task | Right | A wrong run's code |\n|---|---|---|")
    total = 0
    for form, solve in FORMS.items():
        right, wrong = 0, ""
        for _ in range(ROUNDS):
            a = rng.randrange(10 ** rng.randint(3, 9))
            b, c = rng.randint(2, 9999), rng.randint(2, 9)
            run = agent.run(form.format(a=a, b=b, c=c))
            if run.status == "answered" and run.answer == solve(a, b, c):
                right += 1
            else:
                wrong = f"{run.task} `{run.steps[-1].code if run.steps else run.error}`"
        print(f"| {form} | {right} of {ROUNDS} | {wrong} |", flush=True)
        total += right
    print(f"| All | {total} of {ROUNDS * len(FORMS)} | |")


if __name__ == "__main__":
    main()
