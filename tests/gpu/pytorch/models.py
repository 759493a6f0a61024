"""ResNet-50 and GPT-2 with random weights. Each function returns a step of a workload, which returns its result.

torchvision and transformers take seconds to import, so only the function that needs one imports it.
"""

import torch


def training_step(optimizer, loss_of_a_batch, bf16):
    def step(batch):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=bf16):
            loss = loss_of_a_batch(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()
    return step


def resnet50_training(bf16):
    """The step takes the size of its batch."""
    from torchvision.models import resnet50
    with torch.device("cuda"):
        model, images, labels = resnet50(), torch.randn(128, 3, 224, 224), torch.randint(1000, (128,))
    return training_step(torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9),
                         lambda batch: torch.nn.functional.cross_entropy(model(images[:batch]), labels[:batch]), bf16)


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config())
    model.loss_type = "ForCausalLM"
    return model


def gpt2_training(bf16):
    """The step takes the size of its batch. Each sequence has 1,024 tokens."""
    model = gpt2().train()
    tokens = torch.randint(model.config.vocab_size, (8, 1024), device="cuda")
    return training_step(torch.optim.AdamW(model.parameters(), lr=1e-4),
                         lambda batch: model(tokens[:batch], labels=tokens[:batch], use_cache=False).loss, bf16)


def gpt2_decoding():
    """The step takes the number of tokens to decode, after a prompt of 16."""
    model = gpt2().to(torch.bfloat16).eval()
    prompt = torch.randint(model.config.eos_token_id, (1, 16), device="cuda")
    mask = torch.ones_like(prompt)
    return lambda count: model.generate(prompt, attention_mask=mask, min_new_tokens=count, max_new_tokens=count,
                                        do_sample=False, pad_token_id=model.config.eos_token_id)
