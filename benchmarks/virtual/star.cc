// TCP uploads on a star in ns-3, at 12 Mbit/s and 35 ms. The loss is 1%, since TCP crawls at 10%.
// Prints the CPU seconds of the simulation alone, the data packets sent, and the bytes received.

#include <ctime>
#include <iostream>

#include "ns3/applications-module.h"
#include "ns3/core-module.h"
#include "ns3/internet-module.h"
#include "ns3/network-module.h"
#include "ns3/point-to-point-module.h"

using namespace ns3;

static uint64_t dataPackets = 0;

static void Count(Ptr<const Packet> packet) { dataPackets += packet->GetSize() > 100; }

int main(int argc, char* argv[]) {
  uint32_t clients = 10;
  uint64_t bytes = 1000000;
  CommandLine line;
  line.AddValue("clients", "How many upload at once", clients);
  line.AddValue("bytes", "Of each upload", bytes);
  line.Parse(argc, argv);
  Config::SetDefault("ns3::TcpSocket::SegmentSize", UintegerValue(1448));

  NodeContainer server(1), leaves(clients);
  InternetStackHelper stack;
  stack.SetIpv6StackInstall(false);
  stack.SetRoutingHelper(Ipv4StaticRoutingHelper());
  stack.Install(server);
  stack.Install(leaves);
  PointToPointHelper link;
  link.SetDeviceAttribute("DataRate", StringValue("12Mbps"));
  link.SetChannelAttribute("Delay", StringValue("35ms"));
  Ipv4AddressHelper addresses("10.0.0.0", "255.255.255.252");

  const uint16_t port = 7400;
  PacketSinkHelper sinks("ns3::TcpSocketFactory", InetSocketAddress(Ipv4Address::GetAny(), port));
  auto sink = DynamicCast<PacketSink>(sinks.Install(server).Get(0));
  for (uint32_t client = 0; client < clients; ++client) {
    NetDeviceContainer ends = link.Install(server.Get(0), leaves.Get(client));
    for (uint32_t end = 0; end < 2; ++end) {
      auto loss = CreateObject<RateErrorModel>();
      loss->SetUnit(RateErrorModel::ERROR_UNIT_PACKET);
      loss->SetRate(0.01);
      ends.Get(end)->SetAttribute("ReceiveErrorModel", PointerValue(loss));
    }
    ends.Get(1)->TraceConnectWithoutContext("MacTx", MakeCallback(&Count));
    InetSocketAddress target(addresses.Assign(ends).GetAddress(0), port);
    addresses.NewNetwork();
    BulkSendHelper upload("ns3::TcpSocketFactory", target);
    upload.SetAttribute("MaxBytes", UintegerValue(bytes));
    upload.SetAttribute("SendSize", UintegerValue(32 * 1448));
    upload.Install(leaves.Get(client));
  }

  const std::clock_t began = std::clock();
  Simulator::Run();
  const double seconds = double(std::clock() - began) / CLOCKS_PER_SEC;
  std::cout << seconds << " " << dataPackets << " " << sink->GetTotalRx() << "\n";
  Simulator::Destroy();
}
