"""Every tuning parameter of the congestion controllers, with its reason.

Times are in seconds. A slot is the link time of one full packet, and rates are in slots a second.
A plain halving or doubling stays in its formula. The values were tuned against tests/transport
and benchmarks/transports/floors.py.
"""

# A path that is not known yet.
FIRST_WINDOW = 2  # Packets before any answer: what any queue holds, behind the delay probes.
SECOND_WINDOW, WINDOW_GAIN = 96, 8  # Slots that those two earn, and that each later one earns.
UNKNOWN_RATE, UNKNOWN_ROUND_TRIP = 4000.0, 0.025  # They only time the first window and its probes.
DELAY_PROBES, MAX_DELAY_PROBES = 3, 24  # For the base delay; and where all of those were lost.
TIMING_ERROR = 0.0005  # Of a packet's delay, as a host or a batch of reads adds it.
UNTRIED_QUEUE, UNTRIED_SLOTS = 0.024, 48  # The queue is taken to hold this, for so many slots.
EARLY_LOSS = 0.9  # What a receiver reckons with if most of the first packets were lost.
PRIOR_LOSS, PRIOR_PACKETS = 0.1, 8  # A radio link's loss, believed as firmly as so many packets.

# The queue and the pace.
QUEUE_TARGET = 0.03  # It feeds a link that speeds up, and one whose sender is late.
FAIRNESS_SLOTS, MAX_FAIRNESS = 1, 0.01  # A sender with a small share of a cell bears more.
PEAK_SHARE, SAFE_SLOTS = 0.7, 0.75  # Of the longest queue that was survived; what any queue holds.
NEAR_PEAK, NEAR_PEAK_SLOTS = 0.85, 0.7  # Within this share of that peak, the queue may be full.
QUEUE_NOISE, QUEUED_SHARE = 0.0015, 0.3  # Less is no queue: a host's timer; of the target.
QUEUED_GAIN = 1.5  # The fastest pace at which a queue is topped up.
MAX_PAUSE_PEAKS = 1.5  # After overflow, the queue looks longer than it can be.
CROWDED_TRAIN = 0.005  # What a sender in a crowd may add to the target.
CROWDED_WINDOW = 0.25  # Packets a round trip, below which no queue pushes it.
TRAIN_SLOTS, MIN_TRAIN, MAX_TRAIN = 16, 0.002, 0.016  # A turn costs as much CPU as ten packets.
MAX_FIRST_STEP, MAX_STEP = 3.0, 1.0  # Of the rate: until a queue has shown, and afterwards.
STEP_AFTER_CUT, MAX_JITTERY_STEP = 0.02, 0.3  # After overflow; and where jitter hides a new queue.
LONG_MESSAGE = 8  # Answer times, from which its mean rate says more than its last.
AT_LINK_RATE = 0.85  # Within this share of the rate that a packet's time gives, steps stay small.
FOLLOWER_STEP = 0.1  # A multicast follower starts from this when it comes to lead.
TRUST = 1.1  # Answer times for which an old rate holds.
LEVEL_SPREAD, LEVEL_SHARE = 0.001, 0.03  # A delay within a timer tick and this share is level.
LEVEL_ANSWERS, LEVEL_SLOWDOWN = 2, 0.7  # No queue stays level so long, through so deep a cut.

# Jitter.
JITTER_SAMPLES, MIN_JITTER_SAMPLES = 12, 4  # Reports: a short message brings only a few.
JITTER_STEPS = 6  # The range over the median change. It is 3.4 if packets are far apart.
JITTER_GAP_US = 4000  # A report that follows another more closely may have waited behind it.
HARMLESS_JITTER_US = 1000  # Under the noise of a queue.
DISORDER_PACKETS = 40  # Where some overtake, one of so many arrivals is likely to.
MAX_DISORDER = 0.05  # Beyond the round trip. A packet that is later than that is a copy.
JITTER_DECAY, DISORDER_DECAY = 0.995, 0.99  # A report: old extremes must be forgotten.

# Loss.
USUAL_MEMORY, RECENT_MEMORY = 1500, 64  # Arrivals: a few blocks, and one look at a queue.
MAX_LOSS = 0.995  # Keeps 1 / (1 - loss) in bounds.
UNPROVEN_PACKETS = 4  # Counted as lost, so that a few lucky arrivals prove little.
DOUBTFUL_WEIGHT = 0.1  # Of loss that may be overflow.
OUTAGE_SECONDS, OUTAGE_ANSWERS = 1, 4  # A silence this long is an outage, unless it recurs.
MIN_OUTAGE, OUTAGE_GAPS = 40, 6  # A gap counts as so many packets and usual gaps at most.
MAX_MARGIN_BURSTINESS, MAX_DOUBT = 4, 3  # A wider margin costs too many bytes.
MIN_LOSS_VARIANCE = 0.1  # The usual loss is uncertain even where none was seen.
PLAUSIBLE_DEVIATIONS, QUEUED_DEVIATIONS = 2.5, 2  # Chance explains that much loss, or arrivals.
OVERFLOW_DEVIATIONS = 3.2  # Tested at each report, so it must be sure.
ONE_WAY_DEVIATIONS = 2  # Beyond the loss of the reports, where jitter may hide a queue.
OVERFLOW_CUT = 0.9  # Of the rate that got through, so that the full queue shrinks.
VAIN_CUTS, CUT_MEMORY = 0.6, 8  # A full link's goodput stays above this, for so many answer times.
LOSS_DELAY = 0.005  # A packet this much later than expected is lost, not held up by a host.

# Rate and round trip.
SAMPLE_SECONDS, SAMPLE_SLOTS = 0.025, 4  # A rate sample spans many timer ticks, and some packets.
SAMPLE_ROUND_TRIPS = 0.5  # There is no use in reacting faster on a long path.
MAX_RISE, MIN_RATE = 2, 0.05  # Packets bunch up after a stall. No link is slower than 1 kbit/s.
MAX_RESTARTS = 64  # Idle times in one round trip that are kept out of the samples.
ROUND_TRIP_DOWN, ROUND_TRIP_UP = 0.3, 0.1  # Weights of a sample: a stall only lengthens it.
MIN_DURATION, MIN_SLOT_TIME = 1e-4, 1e-7  # Divisors, which a fast path could make zero.
FULL_SLOT = 0.5  # A smaller packet says little about the time that a full one takes.

# Reports, and silence.
REPORTS_A_ROUND_TRIP, MIN_INTERVAL = 3, 0.005  # More would cost CPU and tell nothing new.
REPORT_SLOTS, MAX_INTERVAL, MIN_REPORT_SLOTS = 8, 0.04, 3  # So that feedback costs few bytes.
MIN_INTERVAL_SHARE = 0.25  # Reports that get lost are sent more often, up to four times.
FOLLOWER_INTERVALS = 4  # Multicast followers set no pace, and there are many of them.
REPORT_MEMORY, MAX_REPORT_GAP = 100, 1024  # Reports. After a longer gap the peer has restarted.
GAP_MEMORY, MAX_PATIENCE = 300, 0.25  # Reports; and how long the pace holds through their loss.
STAMP_LIFETIME = 10.0  # After this too.
SILENCE_CHANCE, MAX_REPEATS = 0.05, 250  # That all repeats of a report are lost; a byte holds this.
PROBE_SLACK, PROBE_BACKOFF = 0.005, 1.0  # A host's lateness; a gap, as a share of the silence.
PROBES_AN_ANSWER = 6  # The shortest gap, as a share of the time that an answer takes.
MAX_PROBE_GAP, MAX_FIRST_PROBE_GAP = 0.25, 1.0  # Finds the end of an outage, or a far peer.
PROBE_BUNCH, MAX_PROBE_BUNCH = 6, 32  # A bunch crosses a burst of loss; more where loss is high.
FIRST_PROBES, FIRST_BUNCH = 3, 3  # So many tries more keep to this, as a new peer may just be far.
EXTRA_REPEATS = 4  # Reports that each further try asks for, to outlast a burst on their way.
MAX_PROBE_WAIT = 0.5  # Beyond the round trip, while no full packet has been timed.
BUNCH_WAIT = 0.03  # For the last probe of a bunch, before the peer reports without it.
ELECTION_INTERVAL, LEADER_BONUS = 0.025, 1.5  # Each change of a stream's leader costs a new plan.

# Admission.
CROWD = 16  # Up to so many transfers start at once. Their first windows fit a small cell.
FIRST_ADMITTED, MIN_ADMITTED, MIN_WEIGHT = 6, 4, 0.25  # Of more; and a tiny one's part of a place.
FREE_QUEUE, CROWDED_QUEUE = 0.008, 0.025  # A newcomer's wait in a cell that is free, or full.
ADMITTED_GAIN, ADMITTED_CUT = 2, 0.05  # Places if a newcomer found it free; their share if full.
SURELY_CROWDED_QUEUE = 0.045  # This is more than a radio link's jitter.
CROWDED_IN_A_ROW, FULL_MEMORY = 4, 16  # Newcomers that must find it full, or free again.
THROUGHPUT_SECONDS, THROUGHPUT_GAIN = 1.0, 1.3  # Long enough for a rise like this to be no chance.
THROUGHPUT_KEPT, THROUGHPUT_CUT = 0.85, 0.7  # While this share stays, fewer places will do.
CROWDED_PATIENCE = 0.1  # A first answer may wait this long in a cell's queue.
SHARE_MEMORY = 4  # Transfers.
ADMITTED_SILENCE = 1.0  # A peer that is silent for so long gives up its place.
GRANT_INTERVAL, GRANT_REPEATS = 0.05, 6  # A client is told to start until it does.
ASK_AGAIN = 4.0  # Or else it asks again, after this and ever longer.

# The cautious controller.
CAUTIOUS_TRAIN = 0.001  # A timer's tick.
CAUTIOUS_TARGET, CAUTIOUS_PEAK_SHARE = 0.02, 0.33  # A third of a wait that was survived is safe.
CAUTIOUS_SLOTS = 0.5  # Of a packet's time: the least target.
CAUTIOUS_QUEUED_GAIN = 1.1  # The fastest pace in a queue.
JITTER_STEP = 0.35  # The largest step where jitter hides a queue.
CAUTIOUS_OVERDRIVE = 0.004  # Seconds of queue that a round trip may add above the link's rate.
CAUTIOUS_GAIN = 3  # Slots in flight for each that was ever answered.
CAUTIOUS_KEPT_STEP = 0.25  # For the next message, or short ones would never speed up.
BUSY_MEMORY, BUSY, QUEUED_SLOTS = (
    6,
    0.6,
    0.25,
)  # Readings; the share that waits so long in a full cell.
CAUTIOUS_CROWD = 64  # The most clients that a first rate leaves room for.
FAIR_SHARE = 0.7  # Room below a safe rate, for the error in a packet's time.
