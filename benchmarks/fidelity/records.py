"""Made-up records with a text that states each, and questions with one right option. All from a seed."""

import json
import random
from datetime import date, timedelta
from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel

FIRST_NAMES = ["Ada", "Tomas", "Priya", "Wei", "Olga", "Samuel", "Fatima", "Henrik", "Lucia", "Kwame"]
LAST_NAMES = ["Lovelace", "Novak", "Raman", "Zhang", "Petrova", "Okafor", "Haddad", "Lindqvist", "Moreno"]
FIRMS = ["Acme", "Northwind", "Blue Harbor", "Redwood", "Summit", "Orchard Lane", "Ironbridge"]
TRADES = ["Corporation", "Logistics", "Software", "Catering", "Engineering Works"]
WORKS = ["repairs to the roof", "the design of a new logo", "cleaning the windows", "two days of training"]
PLACES = ["at the head office", "for the shop in Leeds", "before the summer fair", "in the north warehouse"]
FAULTS = ["The screen goes black", "The printer jams", "The login page freezes", "The export loses rows"]
TIMES = ["after a few minutes of use", "whenever a large file is opened", "since the update last week"]


class Payment(BaseModel):
    payee: str
    purpose: str
    amount: int
    currency: Literal["USD", "EUR", "GBP", "CHF"]


class Booking(BaseModel):
    guest: str
    arrival: date
    nights: int
    room: Literal["single", "double", "suite"]


class Ticket(BaseModel):
    reporter: str
    problem: str
    number: int
    priority: Literal["low", "medium", "high"]


def _listed(rng, type, field):
    return rng.choice(get_args(type.model_fields[field].annotation))


def _name(rng):
    return f"{rng.choice(FIRST_NAMES)} {rng.choice(LAST_NAMES)}"


def _payment(rng):
    record = Payment(
        payee=f"{rng.choice(FIRMS)} {rng.choice(TRADES)}",
        purpose=f"{rng.choice(WORKS)} {rng.choice(PLACES)}",
        amount=rng.randint(11, 999) * 10 ** rng.randint(1, 3),
        currency=_listed(rng, Payment, "currency"),
    )
    return record, "Please pay {payee} {amount} {currency} for {purpose}."


def _booking(rng):
    arrival = date(2027, 1, 1) + timedelta(rng.randrange(365))
    room = _listed(rng, Booking, "room")
    record = Booking(guest=_name(rng), arrival=arrival, nights=rng.randint(2, 21), room=room)
    return record, "{guest} has booked a {room} room for {nights} nights, arriving on {arrival}."


def _ticket(rng):
    record = Ticket(
        reporter=_name(rng),
        problem=f"{rng.choice(FAULTS)} {rng.choice(TIMES)}",
        number=rng.randint(1000, 99999),
        priority=_listed(rng, Ticket, "priority"),
    )
    return record, "Ticket {number}, of {priority} priority, was opened by {reporter}: {problem}."


class Case(NamedTuple):
    type: type[BaseModel]
    truth: dict  # as JSON gives it
    text: str
    example: "Case | None" = None  # another record of the type

    def chat(self, *, with_example):
        """Without the example, only the constraint tells the model which keys are wanted."""
        ask = f"Write this {self.type.__name__.lower()} as JSON: {self.text}"
        question = {"role": "user", "content": ask}
        if not with_example:
            return [question]
        answer = {"role": "assistant", "content": json.dumps(self.example.truth)}
        return [*self.example.chat(with_example=False), answer, question]


def cases(count, seed):
    rng = random.Random(seed)

    def case(make, example=None):
        record, template = make(rng)
        truth = record.model_dump(mode="json")
        return Case(type(record), truth, template.format(**truth), example)

    makers = [(_payment, _booking, _ticket)[index % 3] for index in range(count)]
    return [case(make, case(make)) for make in makers]


# For each question, its options and the subjects for which each is right. These are model-labelled.
QUESTIONS = {
    "What kind of thing is {}?": {
        "animal": ["a tiger", "a sparrow", "a dolphin"],
        "vegetable": ["a carrot", "a cabbage", "an onion"],
        "vehicle": ["a truck", "a tram", "a motorcycle"],
        "musical instrument": ["a violin", "a trumpet", "a piano"],
    },
    "In which country is {}?": {
        "United Kingdom": ["London", "Manchester", "Glasgow"],
        "United States": ["Chicago", "Boston", "Seattle"],
        "South Africa": ["Cape Town", "Durban", "Johannesburg"],
        "Thailand": ["Bangkok", "Chiang Mai", "Phuket"],
    },
    "Which team should get this message? {}": {
        "billing": ["I was charged twice.", "My invoice is wrong.", "Please refund my payment."],
        "shipping": ["My parcel has not come.", "Where is my delivery?", "The courier lost my box."],
        "technical support": ["The app crashes.", "I get an error at login.", "The update will not install."],
        "recruiting": ["I want to apply for a job.", "Here is my resume.", "When is my interview?"],
    },
    "What is the sentiment of this review? {}": {
        "positive": [
            "I loved it.",
            "A wonderful meal.",
            "Best purchase this year.",
            "Kind and helpful staff.",
        ],
        "negative": ["I hated it.", "A dreadful meal.", "It broke on the first day.", "Rude and slow staff."],
        "neutral": ["It is a chair.", "It came on Tuesday.", "The box is brown.", "It was average."],
    },
}


def chats_for(question, *, with_examples):
    """Each subject's conversation and right option. The examples are another subject for every option."""
    subjects, rng = QUESTIONS[question], random.Random(0)
    ending = f" Answer with one of: {', '.join(subjects)}."
    for truth, own in subjects.items():
        for subject in own:
            chat = []
            for option in rng.sample(list(subjects), len(subjects)) if with_examples else ():
                other = rng.choice([each for each in subjects[option] if each != subject])
                chat.append({"role": "user", "content": question.format(other)})
                chat.append({"role": "assistant", "content": option})
            yield [*chat, {"role": "user", "content": question.format(subject) + ending}], truth
