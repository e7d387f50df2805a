"""Runs `torch.compile` on tensors that only claim to be on a GPU, for PyTorch finds no mock one."""

from unittest import mock

import torch

from tenon._integrations.dynamo import backend

GPU = torch.device("cuda", 0)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 4)

    def forward(self, x, count):
        count += 1
        return self.layer(x).relu() + torch.arange(4, device="cpu"), x.to("cpu") * 2


def run(options, relabelled, fetched, marked):
    """Gives what the compiled module and then the eager one returns and writes, for each input."""
    plain_capsule = torch.Tensor.__dlpack__

    class OnGpu(torch.Tensor):
        is_cuda = True

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def __dlpack__(self, stream):
            plain = mock.Mock(__dlpack__=lambda: plain_capsule(self.cpu()))
            return relabelled(plain, (2, 0)).__dlpack__(stream)

    def on_gpu(graph, example_inputs):
        """Makes the graph what Dynamo would have captured on a GPU."""
        for node in graph.graph.nodes:
            if "device" in node.kwargs:
                node.update_kwarg("device", GPU)
            if torch.is_tensor(example := node.meta.get("example_value")):
                example.fake_device = GPU
        graph.graph.output_node().args[0][-1].meta["example_value"].fake_device = torch.device(
            "cpu"
        )
        compiled = backend(graph, example_inputs, options={"fallback": False, **(options or {})})

        def call(*arguments):
            with mock.patch("torch.utils.dlpack.to_dlpack", lambda x: x.__dlpack__(1)):
                return compiled(*(x.as_subclass(OnGpu) for x in arguments))

        return call

    module, results = Network().eval(), []
    fast = torch.compile(module, backend=on_gpu)
    with (
        torch.no_grad(),
        mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)),
        mock.patch("torch.from_dlpack", lambda x: torch.from_numpy(fetched(x))),
    ):
        for x in marked(torch.randn(3, 5, 8)):
            counts = torch.zeros(2), torch.zeros(2)
            pairs = zip((fast, module), counts, strict=True)
            results.append([[y.numpy() for y in (*f(x, count), count)] for f, count in pairs])
    return results
