"""Encoding and decoding values, against pickle in the same process. No pipe is involved."""

import datetime as dt
import pickle
import timeit
from dataclasses import dataclass

import numpy as np
import pandas as pd

from earnest_guest.values import decode, encode


@dataclass
class Order:
    id: int
    customer: str
    placed: dt.date


def cases():
    rows = range(100_000)
    yield "A small call, `((1, 2), {})`", ((1, 2), {})
    yield "1,000,000 floats", [n / 7 for n in range(1_000_000)]
    yield "100,000 dicts", [{"id": n, "name": f"user {n}", "score": n / 7} for n in rows]
    yield "10,000 dataclasses", [Order(n, f"user {n}", dt.date.today()) for n in rows[:10_000]]
    yield "A 100 MB array", np.ones(12_500_000)
    yield "A DataFrame, 100,000 x 3", pd.DataFrame({"id": rows, "x": 0.5, "name": map(str, rows)})


def seconds(job):
    timer = timeit.Timer(job)
    number, _ = timer.autorange()
    return min(timer.repeat(5, number)) / number


def main():
    print("| Value | Earnest (µs) | pickle (µs) | Ratio |\n|---|--:|--:|--:|")
    for name, value in cases():
        ours = seconds(lambda value=value: decode(encode(value)))
        theirs = seconds(lambda value=value: pickle.loads(pickle.dumps(value, protocol=5)))
        print(f"| {name} | {ours * 1e6:,.1f} | {theirs * 1e6:,.1f} | {ours / theirs:.2g}x |")


if __name__ == "__main__":
    main()
