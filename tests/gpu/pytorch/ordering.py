"""Work whose order matters: CUDA graphs, data loaders, copies, streams and threads."""

import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import cases
from cases import case, randn


def network():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout(0.2), nn.Flatten(),
                         nn.Linear(16 * 14 * 14, 10)).to("cuda")


def train(model, optimizer, images):
    optimizer.zero_grad()
    loss = model(images).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


def captured(work):
    """Returns the graph of some work, and the work's result, which each replay writes again."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


def replays(work, inputs):
    graph, result = captured(work)
    results = []
    for _ in range(4):
        inputs.normal_()
        graph.replay()
        results.append(result.clone())
    assert not torch.equal(results[0], results[1]), "a replay does not read its new input"
    return results


@case
def graph_of_a_training_step():
    model, images = network(), randn(8, 3, 16, 16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    return replays(lambda: train(model, optimizer, images), images)


@case
def graph_of_two_streams():
    inputs, other = randn(64, 64), torch.cuda.Stream()

    def work():
        other.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(other):
            spectrum = torch.fft.rfft(inputs).abs()
        product = inputs @ inputs
        torch.cuda.current_stream().wait_stream(other)
        return product @ spectrum
    return replays(work, inputs)


@case
def graph_of_pinned_copies():
    source, target = torch.zeros(1000).pin_memory(), torch.zeros(1000).pin_memory()
    graph, _ = captured(lambda: target.copy_(source.to("cuda", non_blocking=True) * 2, non_blocking=True))
    results = []
    for _ in range(3):
        source.normal_()
        graph.replay()
        torch.cuda.synchronize()
        assert torch.equal(target, source * 2)
        results.append(target.clone())
    return results


@case
def graphed_callable():
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 8)).to("cuda")
    graphed = torch.cuda.make_graphed_callables(model, (randn(16, 32, grad=True),))
    inputs = randn(16, 32, grad=True)
    graphed(inputs).square().sum().backward()
    return inputs.grad.clone(), [weight.grad.clone() for weight in model.parameters()]


@case
def data_loader():
    """Each epoch forks new workers from a process that uses CUDA and has pinned memory."""
    images, model = torch.randn(512, 3, 16, 16), network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    loader = DataLoader(TensorDataset(images, torch.arange(512)), batch_size=32, shuffle=True, num_workers=3,
                        pin_memory=True, multiprocessing_context="fork")
    losses = []
    gc.collect()  # A forked worker aborts if it collects the CUDA objects of an earlier case.
    for _ in range(2):
        arrived = torch.zeros_like(images, device="cuda")
        for batch, numbers in loader:
            assert batch.is_pinned()
            batch, numbers = batch.to("cuda", non_blocking=True), numbers.to("cuda", non_blocking=True)
            arrived[numbers] = batch
            losses.append(train(model, optimizer, batch))
        assert torch.equal(arrived.cpu(), images)
    return losses


@case
def copies():
    """A pageable source may change as soon as the call returns, even while the GPU is busy."""
    sums = []
    for count in (1, 1000, 100_000, 20_000_000):
        source = torch.arange(count, dtype=torch.int32)
        torch.cuda._sleep(20_000_000)
        copy = source.to("cuda", non_blocking=True)
        source.neg_()
        pinned = copy.neg().to("cpu", non_blocking=True)
        torch.cuda.current_stream().synchronize()
        assert pinned.is_pinned() and not source.is_pinned()
        assert torch.equal(pinned, source) and torch.equal(copy.cpu(), -source)
        sums.append(copy.sum())
    return sums


@case
def streams_and_events():
    streams = [torch.cuda.Stream(priority=-(number % 2)) for number in range(4)]
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    weight, values = randn(256, 256) / 16, [randn(256, 256)]
    start.record()
    event = start
    for stream in streams * 5:
        with torch.cuda.stream(stream):
            stream.wait_event(event)
            torch.cuda._sleep(1_000_000)
            values.append(torch.tanh(values[-1] @ weight))
            event = stream.record_event()
    torch.cuda.current_stream().wait_event(event)
    end.record()
    end.synchronize()
    assert end.query() and start.elapsed_time(end) > 1
    return values


@case
def threads():
    """Each thread has its own stream, and its own handles of cuBLAS, cuDNN and cuSOLVER."""
    inputs, weight = [randn(4, 8, 32, 32) for _ in range(6)], randn(8, 8, 3, 3) / 8
    barrier = threading.Barrier(len(inputs))
    torch.linalg.qr(weight[0, 0])  # PyTorch loads its linear algebra on first use, and not safely for threads.
    torch.cuda.synchronize()

    def work(images):
        barrier.wait()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(20):
                images = torch.tanh(nn.functional.conv2d(images, weight, padding=1) + images @ images[0, 0] / 32)
            return images.cpu(), torch.linalg.qr(images[0, 0]).R.cpu()
    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(work, inputs))


@case
def growing_and_shrinking():
    blocks, sums = [], []
    for number in range(24):
        blocks.append(torch.full(((number % 7 + 1) * 3_000_000,), number, dtype=torch.int32, device="cuda"))
        if number % 3 == 2:
            sums.append(blocks.pop(len(blocks) // 2).sum())
            torch.cuda.empty_cache()
    is_expandable = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    assert is_expandable == ("expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""))
    return sums, [block.sum() for block in blocks]


# Otherwise the rounding of cuDNN's atomic additions would grow over the steps of a case.
torch.backends.cudnn.deterministic = True
cases.main()
