"""Makes the files in this folder. All of them are made up, from fixed seeds.

python examples/data/generate.py
"""

import math
import random
import textwrap
from datetime import datetime, timedelta
from pathlib import Path

CREW = ["the cook", "the mate", "the pilot", "the carpenter", "a deckhand", "the surgeon", "the captain"]
DEEDS = ["checked", "mended", "counted", "stowed", "cleaned", "measured", "painted", "lashed", "inspected"]
THINGS = ["sails", "ropes", "barrels", "charts", "lanterns", "pumps", "anchors", "nets", "boats", "hatches"]
WHEN = ["at dawn", "before noon", "after supper", "in the rain", "by lamplight", "during the first watch"]
WINDS = ["light", "fresh", "strong", "fitful", "steady", "cold", "warm"]
QUARTERS = ["north", "east", "south", "west"]
PLACES = ["Gull Rock", "Cape Lantern", "Seal Bay", "Long Sound", "Amber Point", "Tern Island"]
RARE = {
    17: "There was a misunderstanding about the water.",
    96: "The sea was extraordinarily calm.",
    240: "The pilot talked of a circumnavigation.",
    333: "At night the wake glowed with phosphorescence.",
}


def voyage():
    """A ship's log, with one paragraph for each day of a year."""
    pick = random.Random(1).choice
    for day in range(1, 366):
        sentences = [f"Day {day}. The wind was {pick(WINDS)} and from the {pick(QUARTERS)}."]
        for _ in range(pick(range(5, 12))):
            sentences.append(f"{pick(CREW).capitalize()} {pick(DEEDS)} the {pick(THINGS)} {pick(WHEN)}.")
        if pick([True, False]):
            sentences.append(f"We passed {pick(PLACES)} {pick(WHEN)}.")
        yield from textwrap.wrap(" ".join([*sentences, RARE.get(day, "")]), 72)
        yield ""


def greenhouse():
    """A year of hourly temperatures in degrees Celsius."""
    chance, weather = random.Random(2), 0.0
    yield "timestamp,value"
    for hour in range(365 * 24):
        weather = 0.97 * weather + chance.uniform(-0.8, 0.8)
        season, daylight = -math.cos(math.tau * hour / (365 * 24)), -math.cos(math.tau * (hour - 3) / 24)
        degrees = 19 + 6 * season + 4 * daylight + weather
        yield f"{datetime(2025, 1, 1) + timedelta(hours=hour)},{degrees:.2f}"


def requests():
    """2,000 requests to a service whose load rises and falls: when each came, and its relative cost."""
    chance, at = random.Random(3), 0.0
    yield "t,work"
    for _ in range(2000):
        yield f"{at:.4f},{round(chance.lognormvariate(6.8, 0.6))}"
        at += chance.expovariate(4.7 - 2.5 * math.cos(math.tau * at / 140))


FILES = {"voyage.txt": voyage, "greenhouse.csv": greenhouse, "requests.csv": requests}

if __name__ == "__main__":
    for name, lines in FILES.items():
        Path(__file__).with_name(name).write_text("".join(f"{line}\n" for line in lines()))
