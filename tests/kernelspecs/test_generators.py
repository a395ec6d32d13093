"""Copies of one saved state never share a secret or an id. Only `reseed` parts other generators."""

import pytest

from tests.harness import Session

PYTHON = """
import duckdb, email.utils, os, secrets, sqlite3, ssl, tempfile, uuid, numpy
from cryptography.hazmat.primitives.asymmetric import ec
lite, duck = sqlite3.connect(":memory:"), duckdb.connect()
def draw():
    return " ".join(map(str, [
        uuid.uuid4(), uuid.uuid1().node, secrets.token_hex(), ssl.RAND_bytes(8).hex(),
        tempfile.mktemp(), email.utils.make_msgid(domain="a").split(".")[2],
        numpy.random.default_rng().random(), duck.sql("select uuid()").fetchall()[0][0],
        ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value,
    ]))
"""
NODE = """
const crypto = require("crypto"), { webcrypto } = crypto
async function draw() {
  const key = await webcrypto.subtle.generateKey({ name: "AES-GCM", length: 128 }, true, ["encrypt"])
  return [
    crypto.randomUUID(), globalThis.crypto.randomUUID(), crypto.randomBytes(8).toString("hex"),
    (await import("node:crypto")).randomUUID(), crypto.randomInt(2 ** 47),
    webcrypto.getRandomValues(new BigUint64Array(1)), crypto.generatePrimeSync(64, { bigint: true }),
    crypto.generateKeyPairSync("ed25519").privateKey.export({ format: "jwk" }).d,
    (await webcrypto.subtle.exportKey("jwk", key)).k, crypto.createECDH("prime256v1").generateKeys("hex"),
  ].join(" ")
}
"""
GO = """
import ("crypto/ed25519"; "crypto/rand"; "fmt"; "hash/maphash"; "os")
func draw() {
    key, _, _ := ed25519.GenerateKey(nil)
    folder, _ := os.MkdirTemp("", "")
    os.Remove(folder)
    fmt.Printf("%s %x %v %s\\n", rand.Text(), key, maphash.MakeSeed(), folder)
}
"""
SECRETS = {
    "python": (PYTHON, "print(draw(), *lite.execute('select hex(randomblob(8))').fetchone())"),
    "javascript": (NODE, "console.log(await draw())"),
    "bash": ("true", "echo $SRANDOM$SRANDOM $(mktemp -u)"),
    "go": (GO, "draw()"),
}
GLOBAL = {
    "python": (
        "import random, numpy, polars; polars.set_random_seed(1); draw = random.random",
        "print(draw(), numpy.random.rand(), hash(tuple(polars.int_range(99, eager=True).shuffle())))",
    ),
    "javascript": ("const draw = Math.random", "console.log(draw(), Math.random())"),
    "bash": ("RANDOM=1", "echo $RANDOM$RANDOM$RANDOM"),
    "go": (
        'import ("fmt"; "math/rand"; v2 "math/rand/v2"); rand.Seed(1)',
        "fmt.Println(rand.Int63(), v2.Int64())",
    ),
}
SERVERS = {
    "serve.py": f"{PYTHON}\nwhile True: input(); print(draw(), flush=True)",
    "serve.js": f"{NODE}\nprocess.stdin.on('data', async () => console.log(await draw()))",
}


def words(session, code):
    done = session.run(code)
    assert done["stdout"] and not done["stderr"], done["feedback"]
    return done["stdout"].split()


def assert_all_differ(draws):
    repeated = [values for values in zip(*draws, strict=True) if len(set(values)) < len(draws)]
    assert not repeated


def forks(session, **fields):
    made = session.do("forks", count=2, **fields)["sessions"]
    assert "seed" not in str([fork["warnings"] for fork in made])
    return [Session(session.client, fork["id"]) for fork in made]


@pytest.mark.parametrize("language", SECRETS)
def test_no_copy_of_a_state_repeats_a_secret(client, language):
    session, (prepare, draw) = client.session(language=language), SECRETS[language]
    version = session.run(f"{prepare}\n{draw}", checkpoint=True)["version"]
    draws = [words(session.fork(), draw)]
    tried = client.finish(session.do("try", candidates=[draw, draw], keep="none"))
    draws += [attempt["stdout"].split() for attempt in tried["attempts"]]
    fails = "panic(1)" if language == "go" else "no_such_name"
    undone = session.run(f"{draw}\n{fails}", atomic=True)
    draws += [undone["stdout"].split(), words(session, draw)]
    # The second rollback gets the standby that the first one prepares.
    for _ in range(2):
        session.do("rollback", version=version)
        draws.append(words(session, draw))
    assert_all_differ(draws)


def test_processes_that_were_running_repeat_no_secret(client):
    session = client.session(language="bash")
    for name, text in SERVERS.items():
        client.put(f"{session.path}/files/{name}", content=text).raise_for_status()
    start = """
        mkfifo /tmp/{py,js}.{in,out}; exec 3<>/tmp/py.in 4<>/tmp/py.out 5<>/tmp/js.in 6<>/tmp/js.out
        python3 serve.py <&3 >&4 &
        # Node opens its own, since it makes the descriptors that it inherits non-blocking.
        node serve.js </tmp/js.in >/tmp/js.out &"""
    draw = "echo >&3; echo >&5; read -r python <&4; read -r node <&6; echo $python $node"
    version = session.run(f"{start}\n{draw}", checkpoint=True)["version"]
    first = words(session, draw)
    session.do("rollback", version=version)
    assert len(first) == 19
    assert_all_differ([first, words(session, draw)])


@pytest.mark.parametrize("language", GLOBAL)
def test_reseeded_forks_draw_their_own_numbers_and_keep_their_seeds(client, language):
    session, (prepare, draw) = client.session(language=language), GLOBAL[language]
    version = session.run(prepare, checkpoint=True)["version"]
    awake, asleep = forks(session)
    asleep.do("hibernate")
    same = session.fork()
    draws = [words(each, draw) for each in (session, awake, asleep)]
    assert_all_differ(draws)
    assert words(same, draw) == draws[0]
    awake.do("rollback", version=version)
    assert words(awake, draw) == draws[1]


def test_forks_are_reseeded_after_their_replay_unless_they_decline(client):
    session, draw = client.session(undo="off"), "print(random.random())"
    version = session.run("import random; random.seed(1); first = random.random()")["version"]
    usual = words(session, draw)
    replayed = forks(session, version=version, replay=True)
    assert {fork.value("first") for fork in replayed} == {session.value("first")}
    assert_all_differ([usual, *(words(fork, draw) for fork in replayed)])
    exact = [words(fork, draw) for fork in forks(session, reseed=False)]
    assert exact[0] == exact[1] != words(session.fork(reseed=True), draw)


def test_a_thread_is_heard_after_a_rollback(session):
    code = """
import os, threading, time
def wait():
    while not os.path.exists("go"): time.sleep(0.01)
    print("heard", flush=True)
threading.Thread(target=wait).start()"""
    session.do("rollback", version=session.run(code, checkpoint=True)["version"])
    with session.stream() as socket:
        session.client.put(f"{session.path}/files/go", content="")
        while '"heard\\n"' not in socket.recv(60):
            pass
