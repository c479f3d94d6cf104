"""`run --confidence`, against a scripted server."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import steelyard
from steelyard.calibration.extraction import QUESTION, parse_stated_confidence, split_confidence
from steelyard.records.errors import InputError
from steelyard.records.messages import Reply
from support.data import codes, sums
from support.server import completion, error


@pytest.mark.parametrize(
    ("text", "chance"),
    [
        *[(text, 0.85) for text in ("85%", "85", "0.85", "**85 %**", "I am 85 percent sure.", "8.5/10", "0,85")],
        ("The answer is 42.\n**Confidence:** 85%", 0.85),
        *[(text, None) for text in ("1", "8", "150%", "-5%", "70-80%", "70% or 90%", "It is 42.", "1042", "High", "")],
    ],
)
def test_stated_confidences(text, chance):
    assert parse_stated_confidence(text) == chance


@given(st.text(max_size=40), st.integers(0, 100))
def test_a_closing_statement_is_always_split_off(answer, percent):
    assert split_confidence(f"{answer}\nConfidence: {percent}%") == (answer.strip(), percent / 100)


def test_an_answer_about_confidence_is_left_whole():
    assert split_confidence("At confidence: 95% the bound is 3")[1] is None


def run(server, method, count=6, **options):
    return steelyard.run(sums(count), "openai/m", base_url=server.url, confidence=method, **options)


def test_a_confidence_is_asked_for_aside_and_counted_where_it_is_unclear(server):
    def respond(received):
        if received.prompt != QUESTION:
            return received.total
        return "Fairly sure." if received.body["messages"][-2]["content"] == "1000" else "80%"

    server.respond = respond
    assert run(server, "stated", dry_run=True).calls == 12
    result = run(server, "stated")
    assert result.scores["score"].sum() == 6 and result.scores["confidence"].sort().to_list() == [None] + [0.8] * 5
    assert "1 of 6 answers" in result.warnings[codes(result).index("missing_confidence")].message
    assert run(server, "stated", dry_run=True).calls == run(server, "stated").calls == run(server, None).calls == 0


def test_a_confidence_in_the_reply_is_not_scored_as_the_answer(server):
    server.respond = lambda received: f"{received.total} (Confidence: 90%)"
    result = run(server, "stated")
    assert result.calls == 6 and result.scores["confidence"].to_list() == [0.9] * 6
    assert steelyard.rescore(scorer="exact").models[0].mean == 1


def test_a_failed_question_keeps_the_score(server):
    server.respond = lambda received: error(500) if received.prompt == QUESTION else received.total
    result = run(server, "stated", 2, retries=0)
    assert (result.models[0].mean, result.exit_status) == (1, 3) and "missing_confidence" in codes(result)


def test_logprobs_are_those_of_the_answers_own_tokens(server, cli):
    def respond(received):
        tokens = {"It is": 0.1, " 1,": 0.5, received.total[1:]: 0.8, ".": 0.2}
        body = completion("".join(tokens))
        content = [{"token": token, "logprob": math.log(chance)} for token, chance in tokens.items()]
        body["choices"][0]["logprobs"] = {"content": content} if received.number else None
        return body

    server.respond = respond
    outcome = cli("run", sums(4), "-m", "openai/m", "--base-url", server.url, "--confidence", "logprobs")
    assert server.received[0].body["logprobs"] is True and "1 of 4 answers" in outcome.err
    assert cli("confidence", "--json").json["models"][0]["mean_confidence"] == pytest.approx(0.4)


def test_agreement_is_between_answers_not_wordings():
    def model(request):
        return ["1000", "It is 1,000.", "1000.", "7", "No idea"][request.sample]

    scores = steelyard.run(sums(1), model, samples=5, confidence="agreement").scores
    assert scores.sort("sample")["confidence"].to_list() == [0.6, 0.6, 0.6, 0.2, None]
    with pytest.raises(InputError, match="--samples"):
        steelyard.run(sums(1), model, confidence="agreement")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Answer: ", "\nHope 1000 helps"),
        ("Is it 1000?\nAnswer: ", ""),
        ("", "\nHope 1000 helps"),
        ("Try 1000. So ", "."),
    ],
)
def test_logprobs_are_those_of_the_mention_that_the_scorer_read(before, after):
    tokens = [{"token": text, "logprob": math.log(p)} for text, p in ((before, 0.9), ("1000", 0.3), (after, 0.9))]
    reply = Reply(text=f"{before}1000{after}", logprobs=tokens)
    scores = steelyard.run(sums(1), lambda request: reply, confidence="logprobs").scores
    assert scores["confidence"][0] == pytest.approx(0.3)
