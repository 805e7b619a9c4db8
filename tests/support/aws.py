"""moto's server on loopback, behind a front that records calls, injects faults and supplies what moto lacks."""

import collections
import io
import json
import logging
import os
import threading
import time
import uuid
from urllib.parse import parse_qsl

os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"  # read on import
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import boto3
from moto.cloudformation.models import cloudformation_backends
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends, elastic_network_interfaces, instances
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from support.system import free_address

REGION = "eu-west-1"
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_SESSION_TOKEN": "dummy-session-token",
}
FIXTURE_KEY = "the-fixture"
OUTPUT_SECRET = "dummy-console-password"
MAX_FILTER_VALUES = 200
PAGE = 50  # the most that LookupEvents returns


def error(action, code, message, status=400):
    """A refusal, in the protocol of the service that has `action`."""
    if action in ("LookupEvents", "StartSession"):
        return Response(json.dumps({"__type": code, "message": message}), status)
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    if "Instances" in action:
        return Response(f"<Response><Errors>{body}</Errors></Response>", status)
    return Response(f"<ErrorResponse>{body}</ErrorResponse>", status)


class Aws:
    """`with Aws() as aws:`. `calls` holds (action, parameters) and `keys` the key IDs, of all clients but its own.

    `hooks[action](parameters)` runs before such a call, and answers it in moto's place if it returns a response.
    `roots` makes the stack of a name nested in the one of an ID.
    """

    def __enter__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server(*free_address(), self._serve, threaded=True)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http://{self._server.host}:{self._server.port}"
        self.environment = {
            **CREDENTIALS,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
        }
        session = boto3.Session(FIXTURE_KEY, "dummy", region_name=REGION)
        self.cloudformation = session.client("cloudformation", endpoint_url=self.url)
        self.ec2 = session.client("ec2", endpoint_url=self.url)
        # moto would make up addresses that are someone else's.
        elastic_network_interfaces.random_public_ip = lambda: self.next_public_address
        instances.random_private_ip = lambda *_, **__: free_address()[0]
        self.calls, self.hooks, self.events, self.keys = [], {}, [], set()
        self.roots, self.last_region, self._doomed = {}, None, []
        self.next_public_address = free_address()[0]
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def actions(self):
        return collections.Counter(action for action, _ in self.calls)

    @Request.application
    def _serve(self, request):
        body = request.get_data()
        if request.method != "POST":  # S3
            return self._ask_moto(request, body)
        if target := request.headers.get("X-Amz-Target"):
            action, parameters = target.rpartition(".")[2], json.loads(body)
        else:
            parameters = dict(parse_qsl(body.decode()))
            action = parameters["Action"]
        key, _, region = request.headers["Authorization"].partition("Credential=")[2].split("/")[:3]
        if key != FIXTURE_KEY:
            for node in (node for is_destroyed, nodes in self._doomed if is_destroyed() for node in nodes):
                self.set_state(node, "shutting-down")
            self.keys.add(key)
            self.calls.append((action, parameters))
            self.last_region = region
            if isinstance(response := self.hooks.get(action, lambda _: None)(parameters), Response):
                return response
        if action == "LookupEvents":
            return self._lookup_events(region, **parameters)
        if sum(name.startswith("Filter.") and ".Value." in name for name in parameters) > MAX_FILTER_VALUES:
            return error(action, "FilterLimitExceeded", "The maximum number of filter values is 200")
        response = self._ask_moto(request, body)
        if action == "DescribeStacks" and (root := self.roots.get(parameters["StackName"])):
            response.data = response.data.replace(b"<StackId>", f"<RootId>{root}</RootId><StackId>".encode())
        return response

    def _ask_moto(self, request, body):
        return Response.from_app(self._moto, {**request.environ, "wsgi.input": io.BytesIO(body)}, buffered=True)

    def _lookup_events(self, region, LookupAttributes, StartTime, NextToken="0"):
        (wanted,) = LookupAttributes
        found = [event for event in self.events if event[wanted["AttributeKey"]] == wanted["AttributeValue"]]
        found = [event for event in found if event["EventTime"] >= StartTime and event["Region"] == region]
        end = int(NextToken) + PAGE
        more = {"NextToken": str(end)} if end < len(found) else {}
        return Response(json.dumps({"Events": found[end - PAGE : end], **more}))

    def record_events(self, user, count, age=0, region=REGION):
        """Add CloudTrail events, and return their IDs."""
        ids = [str(uuid.uuid4()) for _ in range(count)]
        shared = {"Username": user, "EventTime": time.time() - age, "Region": region, "CloudTrailEvent": "{}"}
        self.events += [{"EventId": id_, **shared} for id_ in ids]
        return ids

    def stack(self, status=None, user=None, tags=()):
        """A new stack, as moto's own object. With `user` it has a bastion and outputs; without, neither."""
        template = {"Resources": {"Network": {"Type": "AWS::EC2::InternetGateway"}}}
        if user:
            bastion = {"ImageId": "ami-12345678", "Tags": [{"Key": key, "Value": value} for key, value in tags]}
            template = {
                "Resources": {"Bastion": {"Type": "AWS::EC2::Instance", "Properties": bastion}},
                "Outputs": {"UserName": {"Value": user}, "Password": {"Value": OUTPUT_SECRET}},
            }
        name = f"env-{uuid.uuid4().hex[:8]}"
        self.cloudformation.create_stack(StackName=name, TemplateBody=json.dumps(template))
        stack = cloudformation_backends[DEFAULT_ACCOUNT_ID][REGION].get_stack(name)
        stack.status = status or stack.status
        return stack

    def exists(self, stack):
        summaries = self.cloudformation.list_stacks()["StackSummaries"]
        return any(each["StackId"] == stack.stack_id and each["StackStatus"] != "DELETE_COMPLETE" for each in summaries)

    def instance(self, key, value, state="running"):
        """A new instance outside any stack, as moto's own object."""
        tags = [{"ResourceType": "instance", "Tags": [{"Key": key, "Value": value}]}]
        reply = self.ec2.run_instances(ImageId="ami-12345678", MinCount=1, MaxCount=1, TagSpecifications=tags)
        instance = ec2_backends[DEFAULT_ACCOUNT_ID][REGION].get_instance(reply["Instances"][0]["InstanceId"])
        self.set_state(instance, state)
        return instance

    @staticmethod
    def set_state(instance, state):
        """moto itself skips pending and stopping."""
        instance._state.name = state

    def terminate_when(self, is_destroyed, *nodes):
        """Stand in for the installer's own calls: the instances end once `is_destroyed()` is true."""
        self._doomed.append((is_destroyed, nodes))

    def state(self, instance):
        return self.ec2.describe_instances(InstanceIds=[instance.id])["Reservations"][0]["Instances"][0]["State"][
            "Name"
        ]
