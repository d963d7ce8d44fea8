"""Published architectures with drawn weights, which need no download."""

import importlib
from typing import Any

import torch
import torchvision


def vision(name: str) -> Any:
    """A model of torchvision, ready for inference."""
    model = torchvision.models.get_model(name)
    # With real statistics in its batch norms, the signal neither vanishes nor explodes.
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 224, 224)], model)
    return model.eval()


def minilm() -> Any:
    """all-MiniLM-L6-v2, from tokens, a mask and token types to a vector for each token."""
    transformers = importlib.import_module("transformers")
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model = transformers.BertModel(config, add_pooling_layer=False)
    return _wrap(model, lambda *inputs: model(*inputs).last_hidden_state)


def whisper_encoder() -> Any:
    """The encoder of Whisper tiny, whose sizes are the defaults."""
    transformers = importlib.import_module("transformers")
    model = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return _wrap(model, lambda features: model(features).last_hidden_state)


def gpt2_step() -> Any:
    """GPT-2, from new tokens and each layer's keys and values to logits and the longer cache."""
    transformers = importlib.import_module("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())

    def step(tokens: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for number, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys[:, :, :0], values[:, :, :0], number)
            cache.layers[number].keys, cache.layers[number].values = keys, values
        logits = model(tokens, cache=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    return _wrap(model, step)


def _wrap(model: Any, forward: Any) -> Any:
    """A module that owns `model`, and whose `forward` takes and gives plain tensors."""
    with torch.no_grad():
        # Biases start as 0 and gains as 1, which an exporter would leave out of the graph.
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.02 * torch.randn_like(parameter)
    methods = {"forward": lambda _, *inputs: forward(*inputs)}
    wrapper = type("Wrapper", (torch.nn.Module,), methods)()
    wrapper.model = model
    return wrapper.eval()
