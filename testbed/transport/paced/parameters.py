"""Every tuning parameter of the congestion controllers, with its reason.

Times are in seconds. A slot is the link time of one full packet, and rates are in slots a second.
A plain halving or doubling stays in its formula. The values were tuned against tests/transport.
"""

# A path that is not known yet.
INITIAL_RATE, INITIAL_ROUND_TRIP = 4000.0, 0.03  # 48 Mbit/s; the window limits the harm.
INITIAL_WINDOW, MIN_WINDOW = 24.0, 4  # Slots sent before any answer. Any queue holds the least.
INITIAL_WINDOW_OF_ALL = 384.0  # For all clients together, since they may share one queue.
INITIAL_STEP, MAX_STEP = 1.0, 10  # So large that the pace doubles, until a queue shows.
DELAY_PROBES, FIRST_DELAY_PROBES = 8, 2  # Few go first, so few wait behind other peers' probes.
DELAY_PROBE_RETRY = 1.5  # Round trips, after which the answer to them is overdue.

# The window.
WINDOW_GAIN, STARTUP_WINDOW_GAIN = 2, 4  # Slots for each answered; more until a queue shows.
TRUST, MULTICAST_TRUST = 1.2, 2.0  # Answer times that an old rate holds. A stream has no rival.
SHORT_PERIOD = 48.0  # Slots. A busy period with fewer ends before its rate samples are right.

# Probing and draining.
QUEUE_TARGET, MIN_QUEUE_TARGET = 0.006, 0.0015  # Over a host's timer noise, under most buffers.
TARGET_RECOVERY = 1.02  # For each drain: slow, since the buffer that overflowed is still there.
MAX_SLOT_BONUS = 0.01  # Slow senders bear up to this much more queue, which evens out a cell.
LOW_SLACK, HIGH_SLACK = 1 / 8, 1 / 4  # Of the allowance, which is itself uncertain.
STEPS_A_ROUND_TRIP = 30  # The first step grows with the path, which has fewer chances to probe.
STEP_SLOTS, MIN_STEP_SLOTS = 0.25, 0.5  # By adding part of a packet, a slow sender catches up.
SHORT_PERIOD_STEP = 0.25  # Of an answer time: a short message has only one chance to probe.
FOLLOWER_STEP = 1e-4  # A multicast follower that sees a queue has no rate to spare.
MIN_CYCLE = 0.02  # A step is spread over at least this, or a short path would probe in jumps.
WAKE_EARLY = 0.001  # A pause ends a timer tick early, or the link would idle meanwhile.
MAX_PAUSE_QUEUES = 3  # After a deep cut, the backlog looks longer than any queue would hold.
STUCK_SHARE, STUCK_MARGIN = 0.8, 0.005  # A queue that falls less, and is this far too high, stays.
MAX_HALVINGS = 7  # Enough to empty a queue that 128 senders have filled.

# Delay that is no queue.
VERDICT_SECONDS, VERDICT_ARRIVALS = 0.03, 8  # Beyond the queue's own time, so it could drain.
ROUGH, VERY_ROUGH = 0.28, 0.55  # Jitter gives 0.3 to 1. A first look needs the clearer sign.
FLAT_SPREAD, FLAT_SHARE = 0.001, 0.04  # A delay within a timer tick, or this share, is level.
FLAT_SECONDS, FLAT_HALVINGS = 0.3, 3  # No queue stays level through so long, and so deep a cut.
JITTER_ROUND_TRIPS, JITTER_SLACK = 1.5, 0.01  # Jitter is no greater than the delay that it varies.
MAX_FIRST_JITTER = 0.08  # More in a first answer is a queue, however long the path.
ALLOW_MEAN, ALLOW_PEAK = 1.5, 1.2  # The allowance must cover delays that were not sampled.
ALLOWANCE_HEADROOM, ALLOWANCE_DECAY = 1.3, 0.03  # It sinks slowly, as jitter has quiet moments.
JITTER_TRUST_RECOVERY, MIN_JITTER_TRUST = 1.001, 0.1  # Overflow halves it; it returns slowly.
JITTER_SAMPLES, MIN_JITTER_SAMPLES = 16, 6  # Reports: one short message brings about that many.
JITTER_DECAY, DISORDER_DECAY = 0.99, 0.999  # A report, a packet: old extremes must be forgotten.
JITTER_ROUGH = 0.45  # Of the time that passes. A queue does not both rise and fall that fast.
JITTER_LEVEL, JITTER_SHARE = 5, 3  # A third of the delays exceed a fifth of the peak; stalls don't.
HARMLESS_JITTER_US = 3000  # Half the queue target, which it cannot pass for.
MAX_JITTER_GAP_US = 50_000  # Reports that are further apart may have met different queues.

# Loss.
USUAL_MEMORY, RECENT_MEMORY = 1500, 48  # Arrivals: a few blocks, and one look at a queue.
MAX_LOSS = 0.97  # Keeps 1 / (1 - loss) in bounds.
UNPROVEN_PACKETS = 4  # Counted as lost, so that a few lucky arrivals prove little.
NO_OVERFLOW_DELAY = 0.002  # No buffer is full at a shorter delay.
QUEUED_WEIGHT, QUEUED_CAP = 0.05, 3  # Loss in a queue may be overflow: it counts little, capped.
WELL_FOUNDED = 50  # Arrivals. With fewer, even that weight would turn overflow into usual loss.
MAX_BURST = 256  # Packets. Beyond this it is an outage, which says nothing about loss.
OUTAGE_SECONDS, OUTAGE_FACTOR = 1, 8  # So is a time this long with so many times too few arrivals.
MAX_FIRST_COUNT = 96  # Packets. A first report about a later one may follow an outage.
MAX_MARGIN_BURSTINESS = 4  # A margin for longer bursts costs too many bytes.
MIN_LOSS_VARIANCE = 0.1  # The usual loss is uncertain even where none was seen.
PLAUSIBLE_DEVIATIONS, QUEUED_DEVIATIONS = 1.5, 2  # Chance explains that much loss, or arrivals.
OVERFLOW_DEVIATIONS, OVERFLOW_ARRIVALS = 3.5, 6  # Tested at each report, so it must be sure.
CLEAR_DEVIATIONS, CLEAR_ARRIVALS = 1, 40  # Most of the recent memory shows no overflow.
OVERFLOW_CUT = 0.9  # Of the rate that got through, so that the full queue shrinks.
LOSS_DELAY = 0.005  # A packet this much later than expected is lost, not held up by a host.

# Rate and round trip.
SAMPLE_SECONDS, SAMPLE_PACKETS = 0.015, 8  # A rate sample spans many timer ticks and packets.
SAMPLES_A_ROUND_TRIP = 4  # Or a share of a long path, where there is no use in reacting faster.
MIN_SAMPLE_SECONDS, MIN_SAMPLE_SLOTS = 0.003, 0.9  # Less would time the host, not the link.
SURE_ARRIVALS, SPREAD_ARRIVALS = 3, 4  # Enough for one sample to replace the estimate.
TIMER_SLACK = 0.0005  # Packets leave in batches, so a sample's sending time looks too short.
PROOF_SLOTS, PROOF_DECAY = 3, 0.96  # Fewer time poorly. A proof fades over some 25 messages.
PROOF_FLOOR = 4  # No cut goes this many times below a client's share of the proven rate.
ROUND_TRIP_DOWN, ROUND_TRIP_UP = 0.3, 0.05  # Weights of a sample: a stall only lengthens it.
MIN_DURATION, MIN_ANSWER_TIME = 1e-4, 1e-3  # Divisors, which a fast path could make zero.
FULL_SLOT = 0.5  # A smaller packet says little about the time that a full one takes.

# Reports, and silence.
FIRST_INTERVAL, MIN_INTERVAL, MAX_INTERVAL = 0.002, 0.004, 0.02  # Several in a queue's rise.
REPORT_SLOTS, MIN_REPORT_SLOTS = 6, 2  # Packets a report, so that feedback costs few bytes.
REPORTS_A_ROUND_TRIP = 16  # More would tell a long path nothing new.
MIN_INTERVAL_SHARE = 0.25  # Reports that get lost are sent more often, up to four times.
FOLLOWER_INTERVALS = 6  # Multicast followers set no pace, and there are many of them.
REPORT_MEMORY, FIRST_REPORT_SHARE = 100, 0.2  # Until it is known, most reports count as lost.
MAX_REPORT_GAP, STAMP_LIFETIME = 256, 10.0  # Beyond these, the peer may have restarted.
SILENCE_CHANCE = 0.05  # That all repeats of a report are lost, which costs a probe.
OVERDUE_ANSWERS, EXTRA_REPEATS, MAX_EXTRA_REPEATS = 1.5, 4, 20  # To outlast a burst on their way.
SILENCE_ANSWERS, SILENCE_SECONDS = 4, 0.25  # The pace holds through a burst of loss this long.
TRICKLE_WINDOWS, TRICKLE_SECONDS = 3, 2  # First windows a second, and how long: to cross a burst.
MIN_TRICKLE = 4  # Finds the end of an outage within a quarter of a second.
TAIL_PROBE_SLACK, MAX_TAIL_PROBE_GAP = 0.005, 0.25  # A host's lateness; and as for the trickle.
TAIL_PROBE_BACKOFF, MIN_TAIL_PROBE_SHARE = 3, 0.1  # Gaps grow by a third; less where loss is high.
ELECTION_INTERVAL, LEADER_BONUS = 0.025, 1.5  # Each change of a stream's leader costs a new plan.

# The cautious controller.
HOST_NOISE = 0.0003  # Delay that a host adds or not, with no queue.
CROWD, CROWD_SPREAD = 2, 10  # With more clients, starts spread over so many times the first delay.
REQUEST_SLOTS, MIN_REQUEST_PACE = 0.25, 0.4  # Only requests for a report go: 25 make a slot.
SMALL_PACKET_SLOWDOWN = 6  # Small packets at the full pace would fill a queue counted in packets.
CAUTIOUS_TRICKLE = 12  # Slots over the length of a silence, since each one loses its values.
CAUTIOUS_REPORT_GAIN = 4  # Makes a slow link report each packet.
CAUTIOUS_SAMPLES_A_ROUND_TRIP = 3  # Longer samples than the usual controller's, as each one steers.
MIN_SLOT_TIME, SIZE_TOLERANCE = 1e-6, 0.25  # A divisor; and slots by which equal packets differ.
FAIR_SHARE, CUT_FLOOR = 0.7, 0.7  # Room below a safe pace, for the error in a packet's time.
SAFE_QUEUE, MIN_RESUME_SLOTS = 3, 2  # What any queue holds; and too few to give a mean rate.
JITTER_SHARE_ALLOWED = 0.65  # A report has the least of its delays, which jitter lengthens less.
CLOSE_READINGS = 0.01  # Of two readings within this, one may be a stalled process.
STANDING_DECAY, BUSY_MEMORY = 0.1, 6  # Readings: both follow the path within a few round trips.
QUEUED_SLOTS = 0.25  # A shorter wait is within the error of a packet's time.
IDLE, BUSY = 0.1, 0.6  # Shares of packets that meet a queue: growth slows, and then is by steps.
SHARED_BELOW = 0.6  # A queue at less than this share of the link's rate is other clients'.
TARGET_FRACTION, MAX_CAUTIOUS_TARGET = 3, 0.02  # A third of a wait that a packet survived is safe.
CAUTIOUS_STEP, MAX_CAUTIOUS_STEP = 0.25, 0.02  # Of the target; and seconds of queue, in one round.
MAX_GROWTH, BLIND_GROWTH = 4, 1.35  # A round. Less where jitter hides a packet's time, and a queue.
BLIND_SLOT, BLIND_WAIT = HOST_NOISE / 3, 10 * HOST_NOISE  # Signs of jitter that was not measured.
FAIRNESS = 0.15  # Slots that each sender adds in a round, which evens out a cell.
MIN_SENDING_SHARE = 0.9  # Packets that bunch up on their way do not prove a faster link.
MIN_CUT, MAX_CUT = 0.2, 0.5  # For a delay far over the target; and against one false reading.
FULL_DEVIATIONS = 2  # Overflow loses values here, so weaker evidence of it counts.
FAST_PACE = 1000  # Above this, a stalled process looks like a slow link.
LASTING_READINGS, SLOWED_DOWN = 6, 3  # So many high waits, at a third of the pace, are no queue
LEVEL_SHARE = 0.05  # if they differ by less than this, or fall by less than STUCK_SHARE.
