from probity.gateway.upstream.keep_alive import KeepAlivePolicy


def record_resets(policy, reset_count, replies_between, now):
    for _ in range(reset_count):
        policy.reply_count += replies_between
        policy.record_reset("jev", now)


def test_occasional_resets_leave_keep_alive_on(caplog):
    record_resets(policy := KeepAlivePolicy(), 1000, 50, now=10)
    assert policy.disabled_until < 10
    assert caplog.messages == []


def test_frequent_resets_turn_keep_alive_off_with_one_warning(caplog):
    record_resets(policy := KeepAlivePolicy(), 50, 1, now=10)
    assert policy.disabled_until == 11
    assert caplog.messages == [
        "Keep-alive is disabled for upstream jev for 1 s: it closed 5 reused connections within 100 replies"
    ]


def test_disabled_period_grows_to_an_hour_and_restarts_after_a_quiet_period():
    policy, now, periods = KeepAlivePolicy(), 0, []
    for quiet_seconds in (0, 0, 0, 0, 0, 0, 31):
        record_resets(policy, 5, 1, now := now + quiet_seconds)
        periods.append(policy.disabled_until - now)
        now = policy.disabled_until
    assert periods == [1, 8, 64, 512, 3600, 3600, 1]
