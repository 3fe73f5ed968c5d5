"""Real jobs of two ranks over gloo."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from harness import GPUWHY, environment_with

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
ON_ONE_HOST = [*TORCHRUN, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
ONE_THREAD = environment_with(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
JOB = """
    import datetime, os, time
    import torch.distributed as dist
    def work(rank=None, store=None):
        place = {{"init_method": f"file://{{store}}", "rank": rank, "world_size": 2}} if store else {{}}
        dist.init_process_group("gloo", timeout=datetime.timedelta(seconds={timeout}), **place)
        model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(40):
            late, odd, x, skips = dist.get_rank() == 1, dist.get_rank() == 1 and step == 10, torch.ones(4, 8), False
            {fault}
            loss = model(x).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if not skips:
                dist.all_reduce(loss.detach())
        del model  # If DDP outlives the group, torch can deadlock in freeing it.
        dist.destroy_process_group()
    """
FORKED = "torch.multiprocessing.start_processes(work, (os.path.abspath('store'),), 2, start_method='fork')"
NAN = "x = (x - 2 * odd).log()  # <-"


def job(fault="pass", start="work()", timeout=120):
    return JOB.format(fault=fault, timeout=timeout) + start


def under_torchrun(runner, fault):
    return runner.run(job(fault), launcher=ON_ONE_HOST, env=ONE_THREAD)


def test_a_healthy_job_is_quiet(runner):
    result = under_torchrun(runner, "pass")
    result.assert_quiet()
    assert result.report["ranks"] == 2


def test_a_nan_on_one_rank_is_one_finding(runner):
    result = under_torchrun(runner, NAN)
    assert "it also shows on rank 0" in result.only(op="aten.log", rank=1, step=10)["explanation"]
    assert result.stderr.count("error[") == 1


def test_a_killed_rank_is_named_and_too_little_ram_is_not_assumed(runner):
    finding = under_torchrun(runner, "odd and os.kill(os.getpid(), 9)").only(kind="rank-failed", rank=1)
    assert "SIGKILL" in finding["title"]


def test_a_skipped_collective_is_named_with_its_line(runner):
    finding = under_torchrun(runner, "skips = odd").only(kind="collective-mismatch", rank=1)
    assert "all_reduce" in finding["location"]["source"]


def test_a_slow_rank_is_a_straggler_with_its_line(runner):
    script = runner.write(job("late and time.sleep(0.08)"))
    runner.command("profile", "--stop", "--json", "report.json", *ON_ONE_HOST, script, env=ONE_THREAD)
    first = json.loads((runner.directory / "report.json").read_text())["findings"][0]
    assert (first["kind"], first["rank"]) == ("straggler", 1) and "sleep" in first["location"]["source"]


def test_ranks_of_equal_pace_have_no_straggler(runner):
    result = runner.forked(job("time.sleep(0.1)", FORKED), command="profile")
    assert result.report["ranks"] == 2 and "straggler" not in [finding["kind"] for finding in result.findings]


def test_an_ordinary_error_on_one_rank_is_the_verdict(runner):
    finding = runner.forked(job("odd and int('x')  # <-", FORKED)).only(kind="rank-failed", rank=1)
    assert "ValueError" in finding["title"]


def test_a_bad_index_keeps_its_own_finding_and_the_other_rank_folds_into_it(runner):
    runner.forked(job("x = x[torch.tensor([9 * odd])]  # <-", FORKED)).only(kind="bad-index", rank=1)


def test_a_timeout_names_the_rank_that_did_not_come_and_where_it_stood(runner):
    finding = runner.forked(job("odd and time.sleep(60)", FORKED, timeout=6)).only(kind="collective-mismatch", rank=1)
    assert "time.sleep" in finding["related"][0]["source"] and "timed out" in finding["explanation"][0]


def test_a_rank_with_fewer_batches_is_named(runner):
    finding = runner.forked(job("if odd: break", FORKED, timeout=20)).only(kind="collective-mismatch", rank=1)
    assert "fewer batches" in finding["fixes"][1]["text"]


def test_an_early_stop_on_one_rank_is_named_in_the_callers_loop(runner):
    source = """
        import datetime, os
        import torch.distributed as dist
        def epoch(model):
            for _ in range(3):
                model(torch.ones(4, 8)).sum().backward()
        def work(rank, store):
            dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=4), 2, rank)
            model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1))
            for number in range(5):
                epoch(model)
                for _ in range(2):
                    break
                if rank and number == 2:
                    break  # early
            dist.barrier()
        """
    finding = runner.forked(source + FORKED).only(kind="collective-mismatch")
    exits = [place["source"] for place in finding["related"] if place["role"] == "can end the training"]
    assert [line.strip() for line in exits] == ["break  # early"] and "all ranks" in finding["fixes"][0]["text"]


def test_a_stall_is_told_while_the_job_runs_and_the_job_goes_on(runner):
    start = f"import torch._dynamo; {FORKED}"  # DDP imports it, which on a busy machine would be a stall of its own.
    script = runner.write(job("while odd and not os.path.exists('go'): time.sleep(0.1)", start))
    words = [*GPUWHY, "run", "--stall", "3", "-o", "record", "--json", "report.json", script]
    process = subprocess.Popen(words, cwd=runner.directory, stderr=subprocess.PIPE, text=True, env=ONE_THREAD)
    try:
        assert any("Rank 1 has not joined" in line for line in iter(process.stderr.readline, ""))
        (live,) = json.loads(runner.command("report", "record", "--format", "json").stdout)["findings"]
    finally:
        (runner.directory / "go").touch()
        process.communicate(timeout=120)
    lines = [position["location"]["source"] for position in live["evidence"]["positions"]]
    assert "backward" in lines[0] and "sleep" in lines[1]
    has_flight_recorder = hasattr(torch._C._distributed_c10d, "_dump_fr_trace_json")
    assert ("all_reduce" if has_flight_recorder else "a collective") in live["title"]
    (after,) = json.loads((runner.directory / "report.json").read_text())["findings"]
    assert (process.returncode, after["kind"], after["severity"]) == (0, "stall", "warning")


def start_task(runner, number, *words, **variables):
    """As `srun gpuwhy run …` starts it."""
    slurm = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": str(number)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    environment = ONE_THREAD | slurm | variables
    return subprocess.Popen([*GPUWHY, "run", *map(str, words)], cwd=runner.directory, env=environment, **options)


def test_the_tasks_of_a_job_share_one_record_and_one_report_and_a_requeued_job_gets_another(runner):
    script = runner.write(job(NAN, "work(int(os.environ['SLURM_PROCID']), os.path.abspath('store'))"))
    tasks = [start_task(runner, number, "-o", "out", "--json", "report.json", script) for number in range(2)]
    said = "".join(task.communicate(timeout=120)[1] for task in tasks)
    (finding,) = json.loads((runner.directory / "report.json").read_text())["findings"]
    assert (finding["rank"], said.count("error["), said.count("not checked:")) == (1, 1, 1)
    for task in [start_task(runner, number, "-o", "out", "true", SLURM_RESTART_COUNT="1") for number in range(2)]:
        task.communicate(timeout=60)
    parts = sorted(str(path.relative_to(runner.directory)) for path in runner.directory.glob("out*/part-*"))
    assert parts == ["out-2/part-0", "out-2/part-1", "out/part-0", "out/part-1"]


def test_a_stop_on_one_task_ends_the_others(runner):
    source = """
        import os, time
        rank = int(os.environ["SLURM_PROCID"])
        torch.distributed.init_process_group("gloo", f"file://{os.path.abspath('store')}", rank=rank, world_size=2)
        model = nn.Linear(4, 1)
        train(model, lambda step: model(torch.full((4,), -rank).sqrt()).sum())
        time.sleep(600)
        """
    tasks = [start_task(runner, number, "--stop", runner.write(source)) for number in range(2)]
    assert [task.communicate(timeout=120) and task.returncode for task in tasks] == [1, 1]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_schedulers_signal_reaches_each_task_once_and_it_can_save(runner, name):
    source = f"""
        import signal, time
        received = []
        signal.signal(signal.{name}, lambda *_: received.append(1))
        print("ready", flush=True)
        while not received:
            time.sleep(0.01)
        time.sleep(1.5)
        print("saved after", len(received))
        """
    tasks = [start_task(runner, number, runner.write(source, prelude="")) for number in range(2)]
    for task, send in zip(tasks, (os.kill, os.killpg)):
        assert task.stdout.readline() == "ready\n"
        send(task.pid, getattr(signal, name))
    assert [(task.communicate(timeout=60)[0], task.returncode) for task in tasks] == [("saved after 1\n", 0)] * 2


@pytest.fixture
def two_hosts():
    """Two network namespaces, joined by a cable and to nothing else."""
    names = [f"gpuwhy-{os.getpid()}-{number}" for number in range(2)]
    commands = [f"netns add {name}" for name in names]
    commands.append(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
    for number, name in enumerate(names, 1):
        commands += [f"-n {name} addr add 192.0.2.{number}/24 dev cable"]
        commands += [f"-n {name} link set {device} up" for device in ("cable", "lo")]
    if not shutil.which("ip") or not shutil.which("unshare"):
        pytest.skip("needs iproute2")
    try:
        if any(subprocess.run(["ip", *command.split()], capture_output=True).returncode for command in commands):
            pytest.skip("may not make network namespaces")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "del", name], capture_output=True)


def test_the_folders_of_two_hosts_merge_into_one_report(runner, two_hosts):
    script, hosts = runner.write(job(NAN)), []
    for number, name in enumerate(two_hosts):
        named = ["unshare", "--uts", "sh", "-c", f'hostname node{number} && exec "$@"', "sh"]
        launcher = [*TORCHRUN, "--nnodes=2", f"--node-rank={number}", "--master-addr=192.0.2.1", "--master-port=29500"]
        words = ["ip", "netns", "exec", name, *named, *GPUWHY, "run", "-o", f"copied/{name}", *launcher, script]
        environment = ONE_THREAD | {"GLOO_SOCKET_IFNAME": "cable"}
        hosts.append(subprocess.Popen(words, cwd=runner.directory, env=environment, stderr=subprocess.PIPE, text=True))
    said = [host.communicate(timeout=240)[1] for host in hosts]
    assert "Everything on rank 1" in said[0]
    for folders in (["copied"], [f"copied/{name}" for name in two_hosts]):
        report = json.loads(runner.command("report", *folders, "--format", "json").stdout)
        assert [(finding["op"], finding["rank"]) for finding in report["findings"]] == [("aten.log", 1)]
        assert report["ranks"] == 2 and "Everything on" not in "".join(report["not_checked"])


def test_a_process_group_that_is_written_in_python_keeps_working(runner):
    source = """
        class Own(torch.distributed.ProcessGroup):
            pass
        try:
            Own(0, 1).allreduce([torch.ones(1)])
        except Exception as error:
            print(type(error).__name__, error)
        """
    assert runner.forked(source).stdout == runner.forked(source, watched=False).stdout
