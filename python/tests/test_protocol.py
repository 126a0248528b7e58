"""The protocol number, and callers that make their own stubs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import ROOT, run

import croupier
from croupier.torch import Loader

KEY = "croupier-protocol"


@pytest.mark.parametrize(
    ("stated", "cure"), [(None, "upgrade the master"), ("999", "upgrade this client")]
)
def test_a_client_refuses_a_master_of_another_protocol(stated, cure):
    def answer(request, context):
        context.send_initial_metadata([(KEY, stated)] if stated else [])
        return b""

    calls = dict.fromkeys(["SetDataset", "GetStatus"], grpc.unary_unary_rpc_method_handler(answer))
    handler = grpc.method_handlers_generic_handler("croupier.v1.Master", calls)
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    addr = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with pytest.raises(croupier.InvalidArgument, match=cure):
            list(Loader([1, 2], 2, addr=addr, job="job"))
        with (
            pytest.raises(croupier.InvalidArgument, match=cure),
            croupier.Client(addr, "job") as client,
        ):
            list(client.batches(0, 2))
    finally:
        server.stop(None).wait()


@pytest.mark.parametrize(
    ("call", "stated", "cure"),
    [
        ("Heartbeat", None, "upgrade this client"),
        ("ReadChunk", None, "upgrade this client"),
        ("GetPlan", None, "upgrade this client"),
        ("GetStatus", "999", "upgrade the master"),
    ],
)
def test_a_master_refuses_a_client_of_another_protocol(master, call, stated, cure):
    # A master that does not lead yet would only say so.
    master.jobs()
    with grpc.insecure_channel(master.addr) as channel, pytest.raises(grpc.RpcError) as raised:
        send = channel.unary_unary(f"/croupier.v1.Master/{call}")
        send(b"", metadata=[(KEY, stated)] if stated else [])
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cure in raised.value.details()


def test_stubs_from_protoc_work_beside_this_package(master, job, tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I", "proto"]
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    subprocess.run([*protoc, *outputs, "proto/croupier/v1/master.proto"], cwd=ROOT, check=True)
    (tmp_path / "caller.py").write_text(f"""if True:
        import grpc, croupier
        from croupier.v1 import master_pb2, master_pb2_grpc

        with croupier.Client("{master.addr}", "{job}") as client:
            client.set_dataset(length=7)
        stub = master_pb2_grpc.MasterStub(grpc.insecure_channel("{master.addr}"))
        print(stub.GetStatus(master_pb2.GetStatusRequest(job="{job}")).jobs[0].todo)
    """)
    assert run([sys.executable, tmp_path / "caller.py"]) == "7\n"
