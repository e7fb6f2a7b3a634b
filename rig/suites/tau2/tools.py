"""Which of the built-in domains' tools read, and which write. Most results files do not say."""

from collections.abc import Mapping

_TOOLS = {
    "airline": {
        "read": (
            "get_flight_status get_reservation_details get_user_details list_all_airports search_direct_flight"
            " search_onestop_flight"
        ),
        "write": (
            "book_reservation cancel_reservation send_certificate update_reservation_baggages"
            " update_reservation_flights update_reservation_passengers"
        ),
        "generic": "calculate transfer_to_human_agents",
    },
    "retail": {
        "read": (
            "find_user_id_by_email find_user_id_by_name_zip get_item_details get_order_details get_product_details"
            " get_user_details list_all_product_types"
        ),
        "write": (
            "cancel_pending_order exchange_delivered_order_items modify_pending_order_address"
            " modify_pending_order_items modify_pending_order_payment modify_user_address return_delivered_order_items"
        ),
        "generic": "calculate transfer_to_human_agents",
    },
    "telecom": {
        "read": (
            "can_send_mms check_apn_settings check_app_permissions check_app_status check_data_restriction_status"
            " check_installed_apps check_network_mode_preference check_network_status check_payment_request"
            " check_sim_status check_status_bar check_vpn_status check_wifi_calling_status check_wifi_status"
            " get_bills_for_customer get_customer_by_id get_customer_by_name get_customer_by_phone get_data_usage"
            " get_details_by_id run_speed_test"
        ),
        "write": (
            "connect_vpn disable_roaming disconnect_vpn enable_roaming grant_app_permission make_payment reboot_device"
            " refuel_data reseat_sim_card reset_apn_settings resume_line send_payment_request set_apn_settings"
            " set_network_mode_preference suspend_line toggle_airplane_mode toggle_data toggle_data_saver_mode"
            " toggle_roaming toggle_wifi toggle_wifi_calling"
        ),
        "generic": "transfer_to_human_agents",
    },
}


def known_tool_types(domain: str) -> dict[str, str]:
    """By tool, as in v1.0.1. Empty for any other domain, whose types re-scoring learns."""
    return {name: kind for kind, names in _TOOLS.get(domain, {}).items() for name in names.split()}


def writes_among(tool_types: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(sorted(name for name, kind in tool_types.items() if kind == "write"))
