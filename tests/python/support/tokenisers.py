"""Small tokenisers for `transformers`, trained on Python's own documentation."""

import functools
import io
import json
from pydoc_data.topics import topics

import tokenizers
import transformers
from gguf import TokenType
from tokenizers import Regex, pre_tokenizers

SIZE = 380
PROSE = [*topics["objects"].splitlines(), *topics["integers"].splitlines(), "a\n\n  1234 \n\n" * 40]
CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
INSTRUCT = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'user' %}[INST] {{ message.content | trim }} [/INST]"
    "{% else %}{{ message.content + eos_token }}{% endif %}{% endfor %}"
)


@functools.cache
def _trained_on_bytes(splitting):
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=splitting != "qwen2")]
    if splitting == "smollm":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    elif splitting == "qwen2":
        from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

        steps.insert(0, pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated"))
        trained.normalizer = tokenizers.normalizers.NFC()
    trained.pre_tokenizer = pre_tokenizers.Sequence(steps)
    trained.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=SIZE,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    trained.train_from_iterator(PROSE, trainer)
    trained.add_tokens(["<think>", "</think>"])
    return trained


def byte_level(splitting="smollm", template=CHATML):
    """`splitting` is `gpt-2`, `smollm` or `qwen2`, as GGUF names them."""
    tokeniser = transformers.TokenizersBackend(
        tokenizer_object=_trained_on_bytes(splitting),
        eos_token="<|im_end|>",
        chat_template=template,
    )
    tokeniser.gguf_splitting = splitting
    return tokeniser


@functools.cache
def sentencepiece_model():
    """A `SentencePieceProcessor` with the settings of Llama 2's."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE),
        model_writer=model,
        model_type="bpe",
        vocab_size=SIZE,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        control_symbols=["[INST]", "[/INST]"],
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def sentencepiece_style(template=INSTRUCT, legacy=True):
    from transformers.tokenization_utils_base import generate_merges

    model = sentencepiece_model()
    vocabulary = {model.id_to_piece(index): index for index in range(SIZE)}
    scores = {piece: model.get_score(index) for piece, index in vocabulary.items()}
    return transformers.LlamaTokenizer(
        vocab=vocabulary,
        merges=generate_merges(vocabulary, scores),
        legacy=legacy,
        add_bos_token=True,
        extra_special_tokens=["[INST]", "[/INST]"],
        chat_template=template,
    )


def gguf_vocabulary(tokeniser):
    """The metadata that llama.cpp's converter would write for one of the above."""
    tokens = tokeniser.convert_ids_to_tokens(range(len(tokeniser)))
    kinds = [TokenType.BYTE if x.startswith("<0x") else TokenType.NORMAL for x in tokens]
    for index, token in tokeniser.added_tokens_decoder.items():
        kinds[index] = TokenType.CONTROL if token.special else TokenType.USER_DEFINED
    if isinstance(tokeniser, transformers.LlamaTokenizer):
        kinds[tokeniser.unk_token_id] = TokenType.UNKNOWN
        scores = [sentencepiece_model().get_score(index) for index in range(SIZE)]
        values = {"model": "llama", "pre": "default", "scores": scores}
    else:
        merges = json.loads(tokeniser.backend_tokenizer.to_str())["model"]["merges"]
        values = {"model": "gpt2", "pre": tokeniser.gguf_splitting}
        values["merges"] = [" ".join(pair) for pair in merges]
    values |= {"tokens": tokens, "token_type": [int(kind) for kind in kinds]}
    values |= {"bos_token_id": tokeniser.bos_token_id, "eos_token_id": tokeniser.eos_token_id}
    metadata = {f"tokenizer.ggml.{key}": x for key, x in values.items()}
    return metadata | {"tokenizer.chat_template": tokeniser.chat_template}
