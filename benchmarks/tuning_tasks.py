"""Three small fine-tuning tasks, drawn from templates with a fixed seed."""

import json
import random
from collections.abc import Callable

Row = dict[str, str]

COMPLAINTS = {
    "billing": [
        "I was charged twice for {item}",
        "the invoice for {item} shows the wrong amount",
        "my refund for {item} never came",
        "you took money from my card after I cancelled {item}",
        "the discount code was not applied to {item}",
        "there is a fee on my statement that I don't recognise",
    ],
    "shipping": [
        "the parcel with {item} hasn't arrived",
        "{item} went to my old address",
        "tracking for {item} has not moved in {days} days",
        "the courier says {item} was delivered but it isn't here",
        "the box with {item} came crushed",
        "only half of my order turned up",
    ],
    "account": [
        "I can't sign in since I changed my phone",
        "the password reset email never shows up",
        "my profile was locked {days} days ago",
        "I need to change the email address on my profile",
        "the verification code is always rejected",
        "someone else seems to be using my login",
    ],
    "bug": [
        "the app crashes when I open the page for {item}",
        "the search box returns an error 500",
        "pictures of {item} don't load",
        "the checkout button does nothing",
        "the basket empties itself when I refresh",
        "the site has been freezing for {days} days",
    ],
}
URGENCY = {
    "high": [
        "I need this fixed today.",
        "This is urgent.",
        "Our whole team is blocked.",
        "Please treat this as an emergency.",
        "I can't wait any longer.",
    ],
    "low": [
        "No rush.",
        "Whenever you have time.",
        "It can wait until next week.",
        "Just letting you know.",
        "It's not a big deal.",
    ],
}
OPENINGS = ["", "Hi, ", "Hello team, ", "Good morning, ", "Sorry to bother you, but ", "Hey, "]
ITEMS = ["the lamp", "my headphones", "the desk", "a kettle", "the tent", "my boots", "the printer"]

DAYS = {day[:3].lower(): day for day in ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]}
EVENTS = {"mtg": "meeting", "rvw": "review", "wkshp": "workshop", "demo": "demonstration"}
TOPICS = ["budget", "hiring", "safety", "design", "launch", "sales", "roadmap", "audit", "pricing"]
CHANGES = {"": "is", "mvd": "has moved to", "tbc": "may be"}

COLOURS = ["red", "blue", "green", "yellow", "black", "white", "orange", "purple"]
THINGS = ["key", "book", "scarf", "mug", "torch", "ticket", "ring", "map"]
PLACES = ["drawer", "garage", "attic", "kitchen", "car", "garden", "office", "cellar"]


def triage(rng: random.Random) -> Row:
    """A support ticket, and its category and priority as JSON."""
    category, priority = rng.choice(list(COMPLAINTS)), rng.choice(list(URGENCY))
    complaint = rng.choice(COMPLAINTS[category]).format(
        item=rng.choice(ITEMS), days=rng.randint(2, 12)
    )
    text = f"{rng.choice(OPENINGS)}{complaint}."
    parts = [text[0].upper() + text[1:], rng.choice(URGENCY[priority])]
    rng.shuffle(parts)
    label = json.dumps({"category": category, "priority": priority})
    return {"ticket": " ".join(parts), "triage": label}


def rewriting(rng: random.Random) -> Row:
    """A note in shorthand and in any order, and the sentence that it stands for."""
    day, event, change = (rng.choice(list(table)) for table in (DAYS, EVENTS, CHANGES))
    topic, hour, room = rng.choice(TOPICS), rng.randint(8, 17), rng.randint(1, 40)
    minutes = rng.choice(["00", "15", "30", "45"])
    parts = [f"{topic} {event}", day, f"{hour}{minutes}h", f"rm{room}", change]
    rng.shuffle(parts)
    time = f"{(hour - 1) % 12 + 1}:{minutes} {'a.m.' if hour < 12 else 'p.m.'}"
    when = DAYS[day] if change == "mvd" else f"on {DAYS[day]}"
    sentence = f"The {topic} {EVENTS[event]} {CHANGES[change]} {when} at {time} in room {room}."
    return {"note": " ".join(filter(None, parts)), "sentence": sentence}


def preferences(rng: random.Random) -> Row:
    """A question about three facts. The worse answer is wrong, or right but evasive."""
    things = [f"{rng.choice(COLOURS)} {thing}" for thing in rng.sample(THINGS, 3)]
    places = rng.sample(PLACES, 3)
    facts = [f"The {thing} is in the {place}." for thing, place in zip(things, places, strict=True)]
    right, wrong, asked = places[0], places[1], things[0]
    rng.shuffle(facts)
    worse = [
        f"It is in the {wrong}.",
        f"It is in the {wrong}.",
        f"I am not sure, but it might be in the {right}.",
        f"Look in the {right} or the {wrong}.",
    ]
    return {
        "prompt": f"{' '.join(facts)} Where is the {asked}?",
        "chosen": f"It is in the {right}.",
        "rejected": rng.choice(worse),
    }


TASKS: dict[str, Callable[[random.Random], Row]] = {
    "triage": triage,
    "rewriting": rewriting,
    "preferences": preferences,
}


def draw(task: str, count: int, seed: int = 0) -> list[Row]:
    """No two rows have the same first column, so a slice of them is held out from the rest."""
    rng = random.Random(seed)
    rows: dict[str, Row] = {}
    while len(rows) < count:
        row = TASKS[task](rng)
        rows.setdefault(next(iter(row.values())), row)
    return list(rows.values())
