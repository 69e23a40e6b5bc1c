"""The Telegram front end.

bot.py starts the threads, which share only the store and the task queue. notifier.py reports the log's events to the
chat, listener.py handles the chat's messages, and task_queue.py routes and starts tasks, so that a slow model delays
no button. Each saves its progress after its effect: a crash can repeat a message, but loses none.
"""
