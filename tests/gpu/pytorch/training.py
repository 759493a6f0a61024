"""ResNet-50 and GPT-2 in deterministic mode. Each loss must have the same bits on both sides."""

import torch

import cases
import models


def losses(workload, batch, bf16):
    step = workload(bf16)
    found = [step(batch) for _ in range(6)]
    assert found[-1] < found[0], f"the model learns nothing: {found}"
    return found


torch.use_deterministic_algorithms(True)
for name, workload, batch in (("resnet50", models.resnet50_training, 16), ("gpt2", models.gpt2_training, 2)):
    cases.add(name, losses, workload, batch, False, tolerance=0)
    cases.add(f"{name}_bf16", losses, workload, batch, True, tolerance=0)
cases.add("gpt2_decoding", lambda: models.gpt2_decoding()(32), tolerance=0)
cases.main()
