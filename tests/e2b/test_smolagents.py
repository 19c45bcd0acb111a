"""A CodeAgent of smolagents, whose model is a script, runs its code through the gateway."""

import pytest
from built import borrow_images
from gateway import tool
from smolagents import ChatMessage, CodeAgent, Model

STEPS = [
    "open('/tmp/mark', 'w').write('inside'); total = sum(numbers); print('total', total)",
    "total / 0",
    "final_answer({'total': total})",
]


@pytest.fixture(scope="session")
def image(home):
    borrow_images(home, "code-interpreter-v1")


class Scripted(Model):
    def generate(self, messages, **options):
        self.seen = str(messages)
        return ChatMessage(role="assistant", content=f"<code>\n{next(self.steps)}\n</code>")


def test_an_agent_sees_output_and_errors_and_gives_its_answer(gateway):
    model = Scripted()
    model.steps = iter(STEPS)
    options = {"allow_internet_access": False}
    with CodeAgent([], model, executor_type="e2b", executor_kwargs=options, verbosity_level=-1) as agent:
        assert agent.run("Add them.", additional_args={"numbers": [40, 2]}) == {"total": 42}
        assert "total 42" in model.seen and "ZeroDivisionError" in model.seen
        assert tool("sbx-fs", "read", "-s", tool("sbx-ls", "-o", "id"), "/tmp/mark") == "inside"
    assert gateway.api("GET", "/v2/sandboxes").json == []
