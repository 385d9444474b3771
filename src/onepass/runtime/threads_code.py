"""The launcher and its pool of threads, as machine code. threads.py is their Python side.

Each thread has a seat, and the caller's is the first. A launch deals each seat a contiguous share of the chunks and
rings its bell. A thread takes chunks from the front of its own share, then from the back of the others'. The launch
ends when every chunk is done, so it never waits for a thread that took none.

A job that names an OpenMP library seats its threads instead, so that two pools never spin against each other.
"""

from onepass.formulas.value import Value
from onepass.runtime import system_code
from onepass.runtime.native import Routine, Word, c_int, c_long, nonzero

# Offsets in a job, a pool and a seat. What different threads write is on different cache lines.
PHASE, CHUNKS, THREADS, INTERRUPTIBLE, TEAM, PARAMETERS = range(0, 48, 8)
BUSY, MAIN_THREAD, ARRAY_TYPE, JOB, BUFFERS, SEATED, UNFINISHED, SEATS = 0, 8, 16, 128, 136, 144, 152, 256
ARRIVED = 24
SHARE, BELL, LOCK, THREAD, AVOIDED_CORE, SEAT_BYTES = 0, 8, 16, 24, 32, 128

# A share is one word: its first chunk, its end, and how many threads may take from it. A thread that is late for one
# launch may find the next one's shares, and must not join a launch that has no scratch area for it.
CHUNK_BITS = 27
MOST_CHUNKS = (1 << CHUNK_BITS) - 1
MOST_THREADS = (1 << (63 - 2 * CHUNK_BITS)) - 1
POOL_BYTES = SEATS + MOST_THREADS * SEAT_BYTES

QUIET, RUNG, ASLEEP = range(3)
SPIN_NANOSECONDS = 100_000
SIGNAL_NANOSECONDS = 100_000_000  # Looking for signals takes the GIL, which a busy thread keeps for 5 ms.

OBJECT_TYPE = object.__basicsize__ - 8
ARRAY_DATA = object.__basicsize__
BYTES_DATA = bytes.__basicsize__ - 1


def routines() -> tuple[Routine, ...]:
    """`launch`, a METH_FASTCALL function whose self is None, and what it calls. Their state is the shared pool."""
    now, ring = _now(), _ring()
    wait, work = _wait(now), _work(now, ring)
    serve, join = _serve(wait, work), _join(work)
    return now, ring, wait, work, serve, join, _launch(serve, join, wait, work, ring)


def _seat(pool: Value, number: Value) -> Value:
    return number * SEAT_BYTES + pool + SEATS


def _now() -> Routine:
    f = Routine("now")
    f.return_(system_code.nanoseconds(f))
    return f


def _ring() -> Routine:
    f = Routine("ring", "seat")
    (seat,) = f.arguments
    with f.when(f.update(seat + BELL, "xchg", RUNG).equal(ASLEEP)):
        f.invoke("PyThread_release_lock", f.read(seat + LOCK))
    return f


def _wait(now: Routine) -> Routine:
    """Spin and then sleep until the seat's bell has been rung, which may have been for an earlier launch."""
    f = Routine("await_bell", "seat")
    (seat,) = f.arguments
    deadline = f.invoke(now.address) + SPIN_NANOSECONDS
    with f.while_(lambda: f.read(seat + BELL).equal(QUIET) & (f.invoke(now.address) < deadline)):
        pass
    with f.when(f.replace(seat + BELL, QUIET, ASLEEP)):
        f.invoke("PyThread_acquire_lock", f.read(seat + LOCK), 1)
    f.update(seat + BELL, "xchg", QUIET)
    return f


def _work(now: Routine, ring: Routine) -> Routine:
    """Run chunks until none is left. Given Python's thread state, handle signals, and return 1 if a handler raised."""
    f = Routine("work", "pool", "worker", "state")
    pool, worker, state = f.arguments
    taken, raised = f.variable(f.word(0)), f.variable(f.word(0))
    looked = f.variable(f.invoke(now.address))

    def handle_signals() -> None:
        moment = f.invoke(now.address)
        with f.when(moment - looked.get() > SIGNAL_NANOSECONDS):
            f.invoke("PyEval_RestoreThread", state)
            raised.set(f.invoke("PyErr_CheckSignals") & 1)
            f.invoke("PyEval_SaveThread")
            looked.set(moment)

    seated, turn = f.read(pool + SEATED), f.variable(f.word(0))
    with f.while_(lambda: turn.get() < seated):
        owner = (worker + turn.get()).apply("remainder", seated)
        place, own = _seat(pool, owner) + SHARE, owner.equal(worker)
        share = f.read(place)
        first, end = share & MOST_CHUNKS, (share >> CHUNK_BITS) & MOST_CHUNKS
        available = (first < end) & (worker < share >> 2 * CHUNK_BITS)
        turn.set(available.select(turn.get(), turn.get() + 1))
        with f.when(available), f.when(f.replace(place, share, own.select(share + 1, share - (1 << CHUNK_BITS)))):
            taken.set(taken.get() + 1)
            # After an exception the caller takes chunks without running them, which soon leaves the others none.
            with f.when(raised.get().equal(0)):
                _run(f, f.read(pool + JOB), f.read(pool + BUFFERS), own.select(first, end - 1), worker)
                with f.when(nonzero(state)):
                    handle_signals()

    f.emit("fence seq_cst")  # Non-temporal stores are not ordered by a release.
    count = taken.get()
    with f.when(nonzero(count)), f.when(f.update(pool + UNFINISHED, "sub", count).equal(count) & nonzero(worker)):
        f.invoke(ring.address, pool + SEATS)
    f.return_(raised.get())
    return f


def _run(f: Routine, job: Value, buffers: Value, chunk: Word, worker: Word) -> None:
    f.invoke(f.read(job + PHASE), buffers, job + PARAMETERS, chunk, worker)


def _serve(wait: Routine, work: Routine) -> Routine:
    """The life of a worker. It has no Python state, so nothing that the interpreter does at exit concerns it."""
    f = Routine("serve", "worker")
    (worker,), pool = f.arguments, f.state
    with f.forever():
        f.invoke(wait.address, _seat(pool, worker))
        f.invoke(work.address, pool, worker, 0)
    return f


def _join(work: Routine) -> Routine:
    """What each thread of an OpenMP team does. Seats go by order of arrival, and those who find none take no chunk."""
    f = Routine("join", "pool")
    (pool,) = f.arguments
    f.invoke(work.address, pool, f.update(pool + ARRIVED, "add", 1), 0)
    return f


def _launch(serve: Routine, join: Routine, wait: Routine, work: Routine, ring: Routine) -> Routine:
    f = Routine("launch", "self", "arguments", "count")
    none, arguments, count = f.arguments
    shared = f.state
    private, cores = f.stack((SEATS + SEAT_BYTES) // 8), f.stack(system_code.CORE_SET_BYTES // 8)
    job, buffers = _unpack(f, arguments, count)
    chunks, wanted = f.read(job + CHUNKS), f.read(job + THREADS)

    def open_pool(pool: Value, threads: Value) -> None:
        for field, word in ((JOB, job), (BUFFERS, buffers), (SEATED, threads), (UNFINISHED, chunks)):
            f.write(pool + field, word)

    def deal(seat: Value, worker: Value, threads: Value) -> None:
        first, end = chunks * worker / threads, chunks * (worker + 1) / threads
        f.write(seat + SHARE, first | end << CHUNK_BITS | threads << 2 * CHUNK_BITS)

    def run_in_team() -> None:
        pool = f.stack((wanted * SEAT_BYTES + SEATS) >> 3)
        open_pool(pool, wanted)
        f.write(pool + ARRIVED, 0)
        f.write(pool + SEATS + BELL, QUIET)
        with f.count(f.word(0), wanted) as worker:
            deal(_seat(pool, worker), worker, wanted)
        state = f.invoke("PyEval_SaveThread")
        # The team keeps its usual size, since the library ends the threads that a smaller one leaves out.
        f.invoke(f.read(job + TEAM), join.address, pool, 0, 0)
        f.invoke("PyEval_RestoreThread", state)

    def run_in_pool() -> None:
        # A launch that finds the pool busy, or wants one thread, has a pool of one seat to itself.
        sharing = f.variable(wanted > 1)
        with f.when(sharing.get()):
            sharing.set(f.replace(shared + BUSY, 0, 1))
        pool, threads = sharing.get().select(shared, private), sharing.get().select(wanted, 1)
        open_pool(pool, threads)
        with f.count(f.word(0), threads) as worker:
            seat = _seat(pool, worker)
            with f.when(sharing.get() & f.read(seat + LOCK).equal(0)):
                _furnish(f, seat, worker, serve)
            deal(seat, worker, threads)
            with f.when(nonzero(worker)):
                system_code.keep_off_this_core(f, f.read(seat + THREAD), seat + AVOIDED_CORE, cores)
                f.invoke(ring.address, seat)

        # Only the main thread handles signals. Another that asked for the GIL at exit would be ended in mid-launch.
        main = c_long(f.invoke("PyThread_get_thread_ident")).equal(f.read(shared + MAIN_THREAD))
        state = f.invoke("PyEval_SaveThread")
        raised = f.invoke(work.address, pool, 0, (main & nonzero(f.read(job + INTERRUPTIBLE))).select(state, 0))
        with f.while_(lambda: nonzero(f.read(pool + UNFINISHED))):
            f.invoke(wait.address, pool + SEATS)
        f.write(pool + BUSY, 0)
        f.invoke("PyEval_RestoreThread", state)
        with f.when(nonzero(raised)):
            f.return_(0)

    def run_directly() -> None:
        _run(f, job, buffers, 0, 0)
        f.emit("fence seq_cst")

    f.branch(chunks.equal(1), run_directly, lambda: f.branch(nonzero(f.read(job + TEAM)), run_in_team, run_in_pool))
    f.invoke("Py_IncRef", none)
    f.return_(none)
    return f


def _unpack(f: Routine, arguments: Value, count: Value) -> tuple[Value, Value]:
    """The addresses of the job's bytes, and of a table of the arrays' data pointers."""
    buffers, array_type = f.stack(count), f.read(f.state + ARRAY_TYPE)
    with f.count(f.word(1), count) as position:
        array = f.read(arguments + position * 8)
        # A NumPy scalar passes for an array in most Python code, but here its value would be taken for an address.
        with f.when(c_int(f.invoke("PyType_IsSubtype", f.read(array + OBJECT_TYPE), array_type)).equal(0)):
            f.invoke("PyErr_BadArgument")
            f.return_(0)
        f.write(buffers + (position - 1) * 8, f.read(array + ARRAY_DATA))
    return f.read(arguments) + BYTES_DATA, buffers


def _furnish(f: Routine, seat: Value, worker: Value, serve: Routine) -> None:
    """Give a seat its lock and its thread. If the system refuses a thread, the others take the seat's share."""
    lock = f.invoke("PyThread_allocate_lock")
    f.invoke("PyThread_acquire_lock", lock, 0)
    f.write(seat + LOCK, lock)
    with f.when(nonzero(worker)):
        f.write(seat + THREAD, f.invoke("PyThread_start_new_thread", serve.address, worker))
