"""Each known fault has a set-up that it affects and a close one that it does not."""

import pytest

from gpuwhy.knowledge import catalogue
from gpuwhy.knowledge.stack import Gpu, Stack
from gpuwhy.rules.versions import all_conflicts

# Cards, versions and traits, apart by commas.
SETUPS = {
    "gtx16-fp16-conv-nan": ("GTX 1660 Ti, torch=1.8.1+cu111", "RTX 2080 Ti, torch=1.8.1+cu111"),
    "gtx16-fp16-conv-suspect": ("NVIDIA T1000, torch=2.4.0+cu124", "GTX 1650, torch=1.10.0+cu102"),
    "sdpa-masked-row-nan": ("torch=2.4.1", "torch=2.5.0"),
    "sdpa-memeff-noncontig": ("A100, torch=2.1.2", "A100, torch=2.1.1"),
    "sdpa-memeff-broadcast-kv": ("A100, torch=2.13.0", "A100, torch=2.14.0"),
    "cudnn-sdpa-250": ("H100, torch=2.5.0", "H100, torch=2.5.1"),
    "cudnn-sdpa-dq-nan": ("H200, torch=2.11.0", "A100, torch=2.11.0"),
    "cudnn-sdpa-float32-mask": ("H100, torch=2.11.0", "A100, torch=2.11.0"),
    "sdpa-memeff-huge-mask": ("H200, torch=2.11.0", "torch=2.11.0"),
    "avg-pool-channels-last": ("H100, torch=2.11.0", "torch=2.11.0"),
    "inductor-mix-order-reduction": ("H100, torch=2.11.0", "H100, torch=2.9.0"),
    "autograd-cache-dtype": ("torch=2.11.0", "torch=2.13.0"),
    "inductor-permuted-keys": ("torch=2.13.0", "torch=2.16.0"),
    "inductor-scatter-into-input": ("torch=2.14.0", "torch=2.16.0"),
    "inductor-copy-after-change": ("torch=2.14.0", "torch=2.16.0"),
    "inductor-stale-scalar": ("torch=2.13.0", "torch=2.16.0"),
    "cudnn-sdpa-b200-decode": ("B200, torch=2.13.0", "H100, torch=2.13.0"),
    "cudnn-sdpa-bad-builds": ("cudnn=9.10.1.4", "cudnn=9.10.2.21"),
    "conv3d-half-wrong": ("H100, torch=2.8.0, cudnn=9.10.2", "RTX 4090, torch=2.8.0, cudnn=9.10.2"),
    "conv3d-half-fallback": ("H100, torch=2.10.0, cudnn=9.10.2", "H100, torch=2.10.0, cudnn=9.15.1"),
    "cudnn-sdpa-replan": ("H100, torch=2.9.0", "H100, torch=2.8.0"),
    "tf32-matmul-on": ("A100, torch=1.11.0", "A100, torch=1.12.0"),
    "tf32-cudnn-on": ("A100, tf32-convolution", "V100, tf32-convolution"),
    "bf16-emulated": ("V100, torch=2.2.0", "A100, torch=2.2.0"),
    "cudnn-plan-failed-warning": ("A100, torch=2.3.0+cu121", "A100, torch=2.3.1+cu121"),
    "p2p-iommu-acs": ("A40, A40, iommu", "A40, iommu"),
    "rtx6000ada-p2p": ("RTX 6000 Ada, RTX 6000 Ada", "RTX 6000 Ada"),
    "rtx40-p2p": ("RTX 4090, RTX 4090, driver=535.54.03", "RTX 4090, RTX 4090, driver=550.54.14"),
    "nccl-sm120": ("RTX 5090, RTX 5090, nccl=2.26.2", "RTX 5090, RTX 5090, nccl=2.26.2.post1"),
    "nccl-cumem-host": ("L40, L40, nccl=2.25.1, driver=570.26, container", "L40, L40, nccl=2.25.1, driver=570.26"),
    "gsp-rpc-timeout": ("A100, driver=525.60.13", "A100, driver=525.105.17"),
    "win-sysmem-fallback": ("driver=546.01, wsl", "driver=546.01"),
    "cudnn-911-pre-turing": ("A100, GTX 1080, cudnn=9.13.0", "GTX 1080, cudnn=9.10.2"),
    "ada-cufft-cu117": ("RTX 4090, torch=2.0.1+cu117", "RTX 4090, torch=2.0.1+cu118"),
    "nvrtc-unknown-arch": ("RTX 4090, torch=1.12.1+cu113", "RTX 3090, torch=1.12.1+cu113"),
    "h20-cublas-sigfpe": ("H20, cublas=12.1.3.1", "H200, cublas=12.1.3.1"),
    "torch180-turing": ("RTX 2080, torch=1.8.0", "RTX 2080, torch=1.8.0+cu111"),
    "triton-old-gpu": ("GTX 1080, torch=2.4.0", "V100, torch=2.4.0"),
    "numpy2-abi": ("torch=2.2.2, numpy=2.0.0", "torch=2.3.0, numpy=2.0.0"),
    "flash-attn-abi": ("torch=2.6.0+cu124, flash-attn=2.8.2", "torch=2.6.0+cu124, flash-attn=2.7.4.post1"),
}


def stack_of(text):
    stack, words = Stack(system="linux"), text.split(", ")
    stack.gpus = [Gpu.named(word) for word in words if word[0].isupper()]
    stack.traits = {word for word in words if word[0].islower() and "=" not in word}
    stack.add_packages(dict(word.split("=") for word in words if "=" in word))
    return stack


@pytest.mark.parametrize("name", catalogue.faults())
def test_a_fault_matches_only_where_it_should(name):
    fault = catalogue.faults()[name]
    assert fault.fixes and fault.sources and fault.evidence in catalogue.EVIDENCE and fault.kind in catalogue.kinds()
    assert {*fault.shows_as, *filter(None, [fault.needs])} <= catalogue.signatures().keys()
    if not fault.when:
        assert any(signature.fault == name for signature in catalogue.signatures().values())
        return
    affected, unaffected = map(stack_of, SETUPS[name])
    assert fault in affected.faults() and fault not in unaffected.faults()


def test_what_is_unknown_matches_nothing():
    assert Stack().faults() == [] and all_conflicts(Stack()) == []


@pytest.mark.parametrize(
    ("kind", "broken", "working"),
    [
        ("driver-too-old", "torch=2.11.0+cu130, driver=570.26", "torch=2.11.0+cu128, driver=525.60.13"),
        ("no-kernel-image", "RTX 5090, torch=2.6.0+cu126", "RTX 5090, torch=2.8.0+cu128"),
        ("no-kernel-image", "GTX 1080, torch=2.8.0+cu128", "GTX 1080, torch=2.8.0+cu126"),
        ("no-kernel-image", "V100, torch=2.11.0+cu128", "V100, torch=2.10.0+cu128"),
        ("no-kernel-image", "RTX 3090, torch=1.12.0+cu102", "RTX 4090, torch=1.12.0+cu113"),
        ("package-mismatch", "torch=2.5.1, torchvision=0.19.0", "torch=2.15.0, torchvision=0.29.2"),
        ("package-mismatch", "torch=2.5.1, torchaudio=2.4.0", "torch=2.13.0, torchaudio=2.11.0"),
        ("package-mismatch", "torch=2.5.1+cu121, torchvision=0.20.1+cu118", "torch=2.5.1+cu121, torchvision=0.20.1"),
        ("cpu-only-build", "torch=2.5.1+cpu", "torch=2.5.1"),
    ],
)
def test_the_compatibility_tables(kind, broken, working):
    assert [finding.kind for finding in all_conflicts(stack_of(broken))] == [kind]
    assert all_conflicts(stack_of(working)) == []
