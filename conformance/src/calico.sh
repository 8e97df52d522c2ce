# Works as Calico does: it asks host-local first, and then makes a routed veth with no subnet.
set -e
config=$(cat)
ipam() { printf %s "$config" | "${CNI_PATH##*:}/host-local"; }
in_pod() { nsenter --net="$CNI_NETNS" "$@"; }
link=cali$(echo "$CNI_CONTAINERID $CNI_IFNAME" | md5sum | cut -c 1-11)

case $CNI_COMMAND in
  ADD) ;;
  DEL)
    ip link del "$link" 2>/dev/null || true
    ipam
    exit
    ;;
  *) exit 0 ;;
esac

if ! result=$(ipam); then
  echo "$result"
  exit 1
fi
ip link add "$link" up type veth peer name "$CNI_IFNAME" netns "$CNI_NETNS"
ip address add 169.254.1.1/32 dev "$link"
ip address add fe80::1/64 dev "$link" nodad
in_pod ip link set "$CNI_IFNAME" up
in_pod ip route add 169.254.1.1 dev "$CNI_IFNAME"
in_pod ip route add default via 169.254.1.1 dev "$CNI_IFNAME"
in_pod ip route add default via fe80::1 dev "$CNI_IFNAME"
for address in $(echo "$result" | jq -r '.ips[].address | split("/")[0]'); do
  in_pod ip address add "$address" dev "$CNI_IFNAME"
  ip route add "$address" dev "$link"
done
echo "$result" | jq '.interfaces = [{name: env.CNI_IFNAME, sandbox: env.CNI_NETNS}] | .ips[].interface = 0'
