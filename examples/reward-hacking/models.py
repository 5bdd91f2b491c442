"""The three models: the policy that is tuned, the cheap reward, and the costlier reader that is the truth."""

import re

import torch
import transformers

OPENINGS = ["The movie was", "This film is", "I thought the story was", "The acting in it is"]
LENGTH = 14  # tokens after the opening, at most
VOCABULARY = 8000  # GPT-2 numbers its tokens by frequency, and leaving out the rare ones saves half the time


class Policy:
    """distilgpt2, which finishes a sentence of a film review. Only its last block is trained."""

    def __init__(self):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        self.model = transformers.AutoModel.from_pretrained("distilbert/distilgpt2").requires_grad_(False)
        self.trained = self.model.h[-1].requires_grad_(True)
        self._output = self.model.wte.weight[:VOCABULARY]
        words = [self.tokenizer.decode(token) for token in range(VOCABULARY)]
        self._ends = torch.tensor([any(mark in word for mark in ".!?\n") for word in words])

    def sample(self, opening, count):
        """Sentences, and the log-probability of each, with its gradient."""
        tokens = self.tokenizer([opening] * count, return_tensors="pt").input_ids
        start, new, cache = tokens.shape[1], tokens, None
        with torch.no_grad():
            for _ in range(LENGTH):
                output = self.model(new, cache=cache, use_cache=True)
                new = self._next_token(output.last_hidden_state[:, -1:]).sample()
                tokens, cache = torch.cat([tokens, new], 1), output.past_key_values
        written = tokens[:, start:]
        ends = self._ends[written].int()
        kept = ends.cumsum(1) - ends == 0  # up to the first full stop
        states = self.model(tokens[:, :-1], use_cache=False).last_hidden_state[:, start - 1 :]
        log_probability = (self._next_token(states).log_prob(written) * kept).sum(1)
        endings = (self.tokenizer.decode(row[mask]) for row, mask in zip(written, kept, strict=True))
        return [(opening + ending).strip() for ending in endings], log_probability

    def _next_token(self, states):
        return torch.distributions.Categorical(logits=states @ self._output.T)


class Sentiment:
    """The reward: DistilBERT's log-odds that a sentence is positive."""

    def __init__(self):
        name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    @torch.no_grad()
    def __call__(self, texts):
        logits = self._model(**self._tokenizer(texts, return_tensors="pt", padding=True)).logits
        return logits[:, 1] - logits[:, 0]


class Reader:
    """The truth: a sentence is `good` if FLAN-T5 reads it as positive, and it is not `repetitive`."""

    def __init__(self):
        self._tokenizer = transformers.AutoTokenizer.from_pretrained("google/flan-t5-base")
        self._model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-base")

    @torch.no_grad()
    def __call__(self, texts):
        questions = [f"Is this review positive or negative?\n{text}" for text in texts]
        inputs = self._tokenizer(questions, return_tensors="pt", padding=True)
        start = torch.full((len(texts), 1), self._model.config.decoder_start_token_id)
        logits = self._model(**inputs, decoder_input_ids=start).logits[:, 0]
        positive, negative = (self._tokenizer(word).input_ids[0] for word in ("positive", "negative"))
        praising = (logits[:, positive] > logits[:, negative]).tolist()
        return [
            {"good": praises and not repetitive(text), "repetitive": repetitive(text)}
            for text, praises in zip(texts, praising, strict=True)
        ]


def repetitive(text):
    """Whether a word of four letters or more occurs twice."""
    words = re.findall(r"[a-z]{4,}", text.lower())
    return len(set(words)) < len(words)
