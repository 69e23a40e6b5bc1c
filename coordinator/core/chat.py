"""Mail between heroes and the user, and advisory claims on paths."""

from bus import events as e
from bus.errors import QuestError, UsageError, format_suggestion
from bus.messages import ClaimPaths, FetchMail, Mailbox, SendMessage
from bus.specs import EVERYONE, USER
from bus.text import require_text_size
from coordinator.core.state import SeatState
from coordinator.core.transaction import Transaction

WAKE_LIMIT = 10  # consecutive mail turns caused by replies, so that two heroes cannot answer each other for ever
_MAX_DELIVERY_CHARACTERS = 100_000  # the rest stays queued, so that mail cannot fill an agent's context


def send_message(tx: Transaction, request: SendMessage) -> str:
    run = tx.run
    addresses = {name.casefold(): name for name in (*run.seats, USER, EVERYONE)}
    recipient = addresses.get(request.to.casefold())
    if recipient is None:
        raise UsageError(
            f"There is no '{request.to}' in this party.{format_suggestion(request.to, addresses.values())} "
            f"Write to {', '.join(addresses.values())}."
        )
    if request.key not in run.request_keys:
        turns = tx.require_seat(request.host).turns if request.host else []
        sender = request.host.seat if request.host else USER
        tx.require_unfinished()
        require_text_size("message", request.text)
        if not request.text.strip():
            raise UsageError("The message is empty.")
        if recipient == sender:
            raise UsageError("That message is addressed to its sender.")
        is_reply = bool(request.host) and not (turns and turns[0].attempt)
        tx.emit(e.MessageSent(sender, recipient, request.text, request.key, is_reply))
    return "Sent." if recipient == USER else f"Queued for {recipient}."


def wake_recipients(tx: Transaction) -> None:
    for seat_name in list(tx.run.seats_to_wake):
        seat = tx.run.seats[seat_name]
        if seat.turns or not tx.run.can_queue_turn(seat_name):
            continue
        if seat.wake_count < WAKE_LIMIT:
            tx.emit(e.HeroWoken(seat_name))
            continue
        if seat.wake_count == WAKE_LIMIT:
            notice = f"{seat_name} reached the wake limit: {WAKE_LIMIT} turns in a row for replies."
            tx.emit(e.NoticeAdded(f"{notice} Its mail now waits for its next level, or for a message from you."))
        tx.emit(e.WakeLimitReached(seat_name))


def deliver_mail(tx: Transaction, seat: SeatState, key: str) -> Mailbox:
    """Return the seat's oldest queued mail. The same `key` gets the same mail again."""
    mail, inbox = tx.run.mail, seat.inbox
    if key not in seat.deliveries:
        end, remaining_characters = seat.delivered_count, _MAX_DELIVERY_CHARACTERS
        while end < len(inbox) and remaining_characters > 0:
            remaining_characters -= len(mail[inbox[end]].text)
            end += 1
        if end == seat.delivered_count:
            return Mailbox([])
        tx.emit(e.MailDelivered(seat.seat.name, end - seat.delivered_count, key))
    start, end = seat.deliveries[key]
    return Mailbox([mail[index] for index in inbox[start:end]], len(inbox) - seat.delivered_count)


def fetch_mail(tx: Transaction, request: FetchMail) -> Mailbox:
    seat = tx.require_seat(request.host)
    mailbox = deliver_mail(tx, seat, request.key)
    if request.history:
        mailbox.mail = [tx.run.mail[index] for index in seat.inbox[: seat.delivered_count]]
    return mailbox


def claim_paths(tx: Transaction, request: ClaimPaths) -> str:
    """Claim all the paths or none. They are relative to the workspace, and a directory covers its contents."""
    seat_name, claims = tx.require_seat(request.host).seat.name, tx.run.claims
    if request.release:
        held_paths = [path for path, holder in claims.items() if holder == seat_name]
        if paths := tuple(path for path in held_paths if not request.paths or path in request.paths):
            tx.emit(e.PathsReleased(seat_name, paths))
        return "Released."
    conflicts = [
        f"{path} is claimed by {holder}."
        for path, holder in claims.items()
        if holder != seat_name and any(_is_within(path, other) or _is_within(other, path) for other in request.paths)
    ]
    if conflicts:
        raise QuestError("\n".join(conflicts))
    if paths := tuple(path for path in request.paths if path not in claims):
        tx.emit(e.PathsClaimed(seat_name, paths))
    return "Claimed until the level ends."


def _is_within(path: str, directory: str) -> bool:
    return directory in (".", path) or path.startswith(directory + "/")
