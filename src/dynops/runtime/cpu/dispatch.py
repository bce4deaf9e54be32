"""The native half of the thread pool: how a caller and the workers share out a job's tiles.

Each worker has a mailbox with one atomic state. A caller offers its job to idle workers, starts
on the tiles itself, and withdraws any offer that is still untaken when they run out. So it never
waits for a worker to wake, callers never wait for each other, and nobody needs the GIL.

    ASLEEP or IDLE --caller offers--> job --worker takes--> job + TAKEN --worker is done--> IDLE
                                       `--caller withdraws--> IDLE --nothing comes--> ASLEEP
"""

from dynops.compiler import Bytes, Mutable, Record, inline, steering_kernel
from dynops.compiler.pointers import address_of, local_record, record_at
from dynops.compiler.system import (
    CACHE_LINE,
    atomic_add,
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    enter_default_float_mode,
    pause,
    set_float_mode,
)

ASLEEP, IDLE = 0, 1  # any other state is the address of a job
TAKEN = 1  # added to that address

# Some tens of microseconds: enough to catch a call's next step, too short to show as load.
SPINS = 2000
NAP_MICROSECONDS = 50
# Waking a worker takes some tens of microseconds, so it sleeps on until it has missed this much.
WAKING_NANOSECONDS = 60_000


class Task(Record):
    """A step of a plan: `routine(arguments, operands, first_tile, stop_tile, scratch)`.

    `dynops.compiler` explains those parameters. A tile is one of the step's units of work.
    """

    routine: int
    arguments: Bytes  # the address of the kernel's record
    tiles: int
    threads: int
    nanoseconds: int  # a rough estimate, for all the tiles
    longest_run: int  # how many tiles a thread may take at once
    scratch_offset: int  # where the first thread's scratch starts, in bytes into the workspace
    scratch_bytes: int  # the size of each thread's scratch


class Job(Mutable):
    """A range of a task's tiles, being run. It lives on the caller's stack."""

    task: Task
    operands: int  # the address of the list of the operands' addresses
    workspace: int  # the workspace's address
    next_tile: int  # the first tile that no thread has taken
    stop_tile: int
    joined: int  # how many threads have joined; each takes the next scratch


class ThreadPool(Record):
    """The threads that help a caller: our own workers, or else PyTorch's OpenMP pool."""

    mailboxes: int  # the address of the first `Mailbox` in our workers' list, or 0
    parallel: int  # the address of OpenMP's GOMP_parallel, or 0 for our own workers
    join: int  # the routine that each OpenMP thread runs


class Backoff(Mutable):
    """What a waiting thread needs to take a nap.

    The lock functions are CPython's, which exist on every system and work without the GIL.
    """

    nap_lock: int  # a lock that is never released: a timed acquire is a nap
    acquire_timed: int  # PyThread_acquire_lock_timed(lock, microseconds, is_interruptible)


class Mailbox(Backoff):
    """One worker's state, through which callers offer it jobs."""

    state: int  # ASLEEP, IDLE, or a job's address, with TAKEN added once the worker has it
    next: int  # the address of another worker's mailbox, or 0
    bell: int  # a held lock: the worker sleeps by acquiring it, and is woken by its release
    release: int  # PyThread_release_lock
    missed: int  # the nanoseconds of work that the worker has missed while asleep


@inline
def idle(backoff: Backoff, spins: int) -> None:
    """Wait a moment for another thread: spin at first, and take naps after `SPINS` tries."""
    if spins < SPINS:
        pause()
    else:  # that thread may need our core
        call(backoff.acquire_timed, backoff.nap_lock, NAP_MICROSECONDS, 0)


@inline
def work(job: Job) -> None:
    """Run a job's tiles on this thread until none are left."""
    task, stop = job.task, job.stop_tile
    thread = atomic_add(job, "joined", 1)
    if thread >= task.threads:  # the OpenMP pool may have more threads than the task wants
        return
    scratch = job.workspace + (task.scratch_offset + thread * task.scratch_bytes)
    mode = enter_default_float_mode()
    first = atomic_load(job, "next_tile")
    while first < stop:
        # Long runs keep each thread in its own stretch of memory; they shrink to even out the end.
        count = max(1, min((stop - first) // (2 * task.threads - 1), task.longest_run))
        if compare_and_swap(job, "next_tile", first, first + count):
            call(task.routine, task.arguments, job.operands, first, first + count, scratch)
        first = atomic_load(job, "next_tile")
    set_float_mode(mode)


@inline
def offer(job: Job, mailboxes: int) -> None:
    """Offer a job to as many workers as it wants. Wake a sleeping one only if that is worth it."""
    wanted, nanoseconds = job.task.threads - 1, job.task.nanoseconds
    while wanted and mailboxes:
        box = record_at(Mailbox, mailboxes)
        if compare_and_swap(box, "state", IDLE, address_of(job)):
            wanted -= 1
        elif atomic_load(box, "state") == ASLEEP:
            if atomic_add(box, "missed", nanoseconds) + nanoseconds < WAKING_NANOSECONDS:
                wanted -= 1  # the job does without this worker, and asks no other in its place
            elif compare_and_swap(box, "state", ASLEEP, address_of(job)):
                atomic_store(box, "missed", 0)
                call(box.release, box.bell)
                wanted -= 1
        mailboxes = box.next


@inline
def withdraw(job: Job, mailboxes: int) -> None:
    """Take back untaken offers, and wait for the workers that took one.

    On return no worker refers to the job, and all that they wrote is visible.
    """
    while mailboxes:
        box = record_at(Mailbox, mailboxes)
        compare_and_swap(box, "state", address_of(job), IDLE)
        spins = 0
        while atomic_load(box, "state") == address_of(job) + TAKEN:
            spins += 1
            idle(box, spins)
        mailboxes = box.next


@inline
def run_task(task: Task, operands: int, workspace: int, first: int, stop: int, pool: int) -> None:
    """Run a range of a task's tiles, with the pool's help. A task for one thread needs no pool."""
    job, helpers, mailboxes = local_record(Job), record_at(ThreadPool, pool), 0
    job.task, job.operands, job.workspace = task, operands, workspace
    job.next_tile, job.stop_tile, job.joined = first, stop, 0
    if task.threads > 1:
        if helpers.parallel:
            call(helpers.parallel, helpers.join, job, 0, 0)  # OpenMP's default threads, no flags
            return
        mailboxes = helpers.mailboxes
    offer(job, mailboxes)
    work(job)
    withdraw(job, mailboxes)


@steering_kernel
def join(job: Job) -> None:
    """Help with a job. This is what each of the OpenMP pool's threads runs."""
    work(job)


@steering_kernel
def serve(box: Mailbox) -> None:
    """A worker thread's main loop: take each job that is offered, and sleep when none comes."""
    spins = 0
    while True:
        state = atomic_load(box, "state")
        if state != IDLE:
            if compare_and_swap(box, "state", state, state + TAKEN):
                work(record_at(Job, state))
                atomic_store(box, "state", IDLE)
            spins = 0
        elif spins < SPINS:
            spins += 1
            pause()
        elif compare_and_swap(box, "state", IDLE, ASLEEP):
            call(box.acquire_timed, box.bell, -1, 0)  # -1 is no time limit
            spins = 0


COUNTER_BYTES = CACHE_LINE


class Counter(Mutable):
    """A number by which tiles wait for each other. Each lies on a cache line of its own."""

    value: int


def _counter(counters: Bytes, index: int) -> Counter:
    return record_at(Counter, address_of(counters + index * COUNTER_BYTES))


@inline
def announce(counters: Bytes, index: int, value: int) -> None:
    """Set a counter, which makes all that this thread has written visible to those who wait."""
    atomic_store(_counter(counters, index), "value", value)


@inline
def count_up(counters: Bytes, index: int) -> None:
    """Add one to a counter."""
    atomic_add(_counter(counters, index), "value", 1)


@inline
def is_announced(counter: int) -> bool:
    """Whether the counter at an address has been set to anything but 0."""
    return atomic_load(record_at(Counter, counter), "value") != 0


@inline
def wait_for(backoff: Backoff, counters: Bytes, index: int, value: int) -> None:
    """Wait until a counter reaches a value. All that was written before that is then visible."""
    counter, spins = _counter(counters, index), 0
    while atomic_load(counter, "value") < value:
        spins += 1
        idle(backoff, spins)
