"""What differs among the models of `transformers`."""

import pytest
import tokenizers
import transformers

from rescore.lm.loading import load_model
from rescore.lm.names import Pretrained
from rescore.lm.pretrained.model import PretrainedModel
from rescore.lm.pretrained.tree_attention import TreeAttention
from rescore.utils.errors import InputError
from tests.toys import WORDS


def test_a_tokeniser_that_adds_a_space_gives_the_tokens_of_running_text(tiny_transformer):
    trained = tokenizers.SentencePieceBPETokenizer()
    trained.train_from_iterator([" ".join(WORDS) + "."] * 3, 40, show_progress=False)
    as_llama = tokenizers.Tokenizer.from_str(trained.to_str())
    steps = tokenizers.normalizers
    as_llama.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    as_llama.pre_tokenizer = None
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=as_llama)
    assert tokenizer.tokenize(" the")[0] == "▁"
    model = PretrainedModel(load_model(Pretrained(tiny_transformer)).inner, tokenizer)
    assert [x for word in WORDS for x in model.split((word,))] == tokenizer.tokenize(
        " ".join(WORDS)
    )


def test_a_sliding_window_is_found_in_the_text_config():
    class Network:
        config = transformers.Gemma3Config(text_config={"sliding_window": 24})

        def forward(self): ...

    assert TreeAttention(Network()).window == 24


def test_a_repository_without_safetensors_is_never_converted(tiny_transformer, monkeypatch):
    def missing(source, name):
        raise OSError(f"{source} has no {name}")

    tokenizer, loads = transformers.AutoTokenizer.from_pretrained(tiny_transformer), []
    monkeypatch.setattr(transformers.utils, "cached_file", missing)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: tokenizer)
    monkeypatch.setattr(
        transformers.AutoModelForCausalLM, "from_pretrained", lambda *x, **_: loads.append(x)
    )
    with pytest.raises(InputError, match="not in safetensors"):
        load_model(Pretrained("owner/name"))
    assert not loads
