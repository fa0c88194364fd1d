"""Public objects of every kind that can be pickled, built with public names alone.

tests/data/pickles/0.1.0/ holds them as that release pickled them. To add a later release's, run this with
it installed: `python -m tests.pickles tests/data/pickles/VERSION`. Only add entries; never change one.
"""

import io
import pickle
import sys
from pathlib import Path

import guiderail as g
from guiderail import GuidedDecodingParams as Guided
from tests.compile.saving.machines import MULTIPLE_CHOICE, PROCESSORS, SPECS, VOCABULARY


def params():
    guided = {name: spec[0] for name, spec in SPECS.items() if spec[0]}
    return guided | {
        "tools": g.call_tools([{"name": "f"}]),
        "thought": g.think_then(Guided(choice=["yes", "no"]), max_tokens=3),
        "limits": g.Limits(product_terms=5000, cached_machines=2),
    }


def sampling():
    return {
        "default": g.SamplingParams(),
        "guided": g.SamplingParams(guided_decoding=SPECS["tree"][0], logits_processors=PROCESSORS),
        "chosen": g.SamplingParams(n=2, seed=1, max_tokens=16, stop=["."], finish_within_max_tokens=False),
        "beams": g.BeamSearchParams(beam_width=2, max_tokens=8),
    }


def processors():
    return {type(processor).__name__: processor for processor in (*PROCESSORS, MULTIPLE_CHOICE)}


def machines():
    compiler = g.Compiler(VOCABULARY)
    return {name: compiler.compile(*spec) for name, spec in SPECS.items()}


def vocabularies():
    """The tokenizers split "abc" as "a", "bc", where longest matches would give "ab", "c"."""
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
    from tokenizers import Tokenizer, decoders, models

    pieces = ["a", "b", "c", "bc", "ab"]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("b", "c"), ("a", "b")]))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>"])
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(["bc"] * 9 + ["ab"] * 3),
        model_writer=model,
        model_type="bpe",
        vocab_size=8,
        add_dummy_prefix=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    sentencepiece = SentencePieceProcessor(model_proto=model.getvalue())
    return {
        "plain": VOCABULARY,
        "tokenizers": g.Vocabulary.from_tokenizer(tokenizer, eos_token_ids=[len(pieces)]),
        "sentencepiece": g.Vocabulary.from_tokenizer(sentencepiece, eos_token_ids=[sentencepiece.eos_id()]),
    }


def outputs():
    lora, rated = g.LoRARequest("sql", 1, "adapters/sql"), [{5: g.Logprob(-0.5, 1, "a")}]
    output = g.CompletionOutput(0, "a", [5], -0.5, rated, "length", None, lora)
    metrics = g.RequestMetrics(1.0, 2.0, 3.0, 4.0, 1, 0, 1)
    return {
        "request": g.RequestOutput("0", "Hi", [3], None, [output], True, metrics, lora),
        "beams": g.BeamSearchOutput([g.BeamSearchSequence("a", [5], -0.5, -0.5, "stop")], True),
    }


def errors():
    return {"constraint": g.ConstraintError("#/type: why"), "dead": g.DEAD}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for make in (params, sampling, processors, machines, vocabularies, outputs, errors):
        (folder / f"{make.__name__}.pickle").write_bytes(pickle.dumps(make(), protocol=4))
